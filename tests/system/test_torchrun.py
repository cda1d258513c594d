"""Two real ranks on loopback."""

import os
import sys
from pathlib import Path

import pytest
import torch

from ppo import PPO, PPOWarning, Rollout
from tests.crashes import differences
from tests.harness import TINY, column, make_agent, python, read_json, same_weights
from tests.system.rank_program import JOINED, MORTAL, Sgd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")


def torchrun(*arguments, restarts=0, **options):
    launcher = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "GLOO_SOCKET_IFNAME", "lo")
        return python(*launcher.split(), f"--max-restarts={restarts}", "-m", *arguments, **options)


def joined_update(kind, ranks):
    """The update of one process, on the rollouts of both ranks side by side."""
    agent = make_agent(JOINED, cls=kind)
    agent.prepare()
    parts = [each["rollout"] for each in ranks]
    scored = ("log_probs", "values", "next_values")
    both = {name: torch.cat([each[name] for each in parts], dim=1) for name in parts[0]}
    rollout = Rollout(**{name: each for name, each in both.items() if name not in scored})
    rollout.score(agent.network)
    agent.estimate(rollout)
    return agent, agent.update(rollout), both


def test_two_ranks_from_the_first_update_to_a_restart():
    """One job serves both checks, since starting one takes most of their time."""
    done = torchrun("tests.system.rank_program")
    assert done.returncode == 0, done.stderr
    Path("runs").rename("earlier")
    check_that_a_dead_rank_ends_the_job_and_a_restart_resumes_exactly()
    check_that_ranks_agree_with_each_other_and_with_one_process_and_learn()


def check_that_ranks_agree_with_each_other_and_with_one_process_and_learn():
    first, second = ranks = [torch.load(f"rank-{rank}.pt") for rank in (0, 1)]

    assert same_weights(first["clone"], second["clone"])
    assert first["clone"]["normalizer.count"] == 2
    assert [path.name for path in Path().glob("logged-by-*")] == ["logged-by-0"]

    for name, kind in ("adam", PPO), ("sgd", Sgd):
        own = [each[name] for each in ranks]
        assert same_weights(own[0]["weights"], own[1]["weights"])
        agent, metrics, both = joined_update(kind, own)
        for key, expected in agent.network.state_dict().items():
            torch.testing.assert_close(
                own[0]["weights"][f"network.{key}"], expected, atol=2e-6, rtol=0
            )
        advantages = torch.cat([each["advantages"].view(16, 2) for each in own], dim=1)
        torch.testing.assert_close(advantages.flatten(), agent.samples.advantages)
        for key in "loss/total", "update/approx_kl", "update/gradient_norm":
            assert own[1]["metrics"][key] == pytest.approx(metrics[key], rel=1e-3, abs=1e-7)
    seen = both["observations"].flatten(0, 1).double()
    assert own[1]["weights"]["normalizer.count"] == 64
    torch.testing.assert_close(own[1]["weights"]["normalizer.mean"], seen.mean(0))
    torch.testing.assert_close(own[1]["weights"]["normalizer.variance"], seen.var(0, correction=0))
    assert both["observations"][0].equal(agent.collect().observations[0])  # the same four envs

    assert same_weights(first["taught"][0], second["taught"][0])
    assert (first["taught"][1], second["taught"][1]) == ([6], [16])  # each rank's own changes
    assert column("taught", "train_reward_per_step_level") == [7, 8, 9, 10]
    assert column("taught", "train_return_level") == [56, 64, 72, 80]

    assert same_weights(first["all"][0], second["all"][0])
    assert first["all"][1] == second["all"][1]
    assert column("all", "step") == [32, 64, 96]
    assert min(column("all", "update_epochs")) < 20
    assert len(list(Path("all").glob("events.*"))) == 1

    for name, cause in (
        ("env nan", "observation is NaN in env 0 at its step 20"),
        ("loss nan", "loss/own"),
    ):
        assert first[name][:2] == second[name][:2]
        assert (first[name][0], cause in first[name][1]) == ("NonFiniteError", True)
        assert same_weights(first[name][2], second[name][2])
        assert read_json(name.replace(" ", "-"), "nan_report.json")["iteration"] == 2
    assert first["score"] == second["score"] == 1


@pytest.mark.soak
def test_ranks_solve_cartpole():
    short = ["ppo.total_steps=40_000", "eval.every=0", "eval.test_episodes=10", "run.device=cpu"]
    assert torchrun("ppo.train", "cartpole", *short, "run.dir=run").returncode == 0
    assert read_json("run")["final"]["mean_return"] > 400


def check_that_a_dead_rank_ends_the_job_and_a_restart_resumes_exactly():
    Path("fuse").touch()
    done = torchrun("ppo.train", *TINY, *MORTAL, restarts=1)
    assert done.returncode == 0, done.stderr
    assert "at step 64, exactly" in done.stdout
    assert done.stdout.count("Final score") == 1
    (run,) = Path("runs").iterdir()
    assert differences(run, Path("unbroken")) == []
    with pytest.warns(PPOWarning, match="or the number of ranks"):
        PPO.resume(run, ["ppo.total_steps=224"]).train()
