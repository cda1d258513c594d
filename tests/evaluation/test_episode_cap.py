"""Slow and endless envs do not hold a run up, and their reward is still reported."""

import json

import pytest

from ppo import PPO, PPOWarning
from ppo.evaluate import main as evaluate
from ppo.evaluation import episode_cap
from ppo.evaluation.episode_cap import EpisodeCap
from ppo.session import session
from tests.harness import column, make_agent, read_json, results, trained

pytestmark = pytest.mark.usefixtures("warm_processes")

PLANT = "env.id=tests.evaluation.scarce_envs:Plant run.dir=run"


@pytest.mark.parametrize(
    ("seen", "episodes", "training_steps", "cap"),
    [
        (EpisodeCap(), 10, 4096, 30_000),  # nothing is known
        (EpisodeCap(0, 1000, 0.1), 10, 4096, 2048),
        (EpisodeCap(0, 1000, 20.0), 10, 4096, 128),
        (EpisodeCap(200, 1000, 20.0), 10, 4096, 512),
        (EpisodeCap(0, 1000, 20.0), 10, 200_000, 8192),
        (EpisodeCap(8760, 9000, 0.1), 10, 4096, 30_000),
        (EpisodeCap(0, 32, 0.2), 10, 32, 2048),  # only its first steps may have been slow
    ],
)
def test_the_cap_is_the_one_that_the_manual_gives(seen, episodes, training_steps, cap):
    assert seen.steps(episodes, training_steps) == cap


@pytest.fixture
def low_cap(monkeypatch):
    monkeypatch.setattr(episode_cap, "_LEAST_STEPS", 16)
    monkeypatch.setattr(episode_cap, "_LEAST_STEPS_IF_SLOW", 16)


@pytest.mark.parametrize("backend", ["sync", "process"])
def test_an_endless_env_is_scored_by_its_reward_per_step(backend, low_cap, monkeypatch, capsys):
    monkeypatch.setattr(session, "STARTING_PATIENCE", 0.0)
    settings = f"eval.every=64 run.verbose=true env.backend={backend} env.workers=1"
    with pytest.warns(PPOWarning, match=r"cut off after eval\.max_episode_steps \(16\)"):
        result = make_agent(PLANT, settings).train()
    assert (result.returns, result.reward_per_step) == ([4, 4], 0.25)
    assert [row["iteration"] for row in results("run")] == ["1", "2", "3", "4"]
    assert column("run", "train_reward_per_step") == [0.25] * 4
    assert column("run", "eval_reward_per_step") == [0.25] * 2
    printed = capsys.readouterr().out
    assert "before training takes over 0 s" in printed
    assert "reward/step 0.25" in printed

    assert evaluate(["run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == read_json("run")["final"]
    if backend == "sync":
        resumed = PPO.resume("run")
        assert resumed.evaluate() == result
        resumed.close()


def test_episodes_that_end_in_training_are_played_to_their_end(low_cap):
    assert make_agent(PLANT, "env.kwargs.length=60").train().lengths == [60, 60]


@pytest.mark.filterwarnings("ignore:.*were cut off")
def test_a_best_score_that_was_cut_off_is_renewed_when_the_cap_grows(low_cap, monkeypatch):
    monkeypatch.setattr(session, "STARTING_PATIENCE", 0.0)
    # Every step costs, so the first episodes, which are cut off, would look best for good.
    costs = "env.wrappers=[tests.evaluation.scarce_envs:Cost] env.kwargs.length=40"
    trained(PLANT, costs, "eval.every=32")
    assert column("run", "eval_return") == [-4, -4, -10, -10]
    assert read_json("run")["best"] == {"mean_return": -10, "step": 128}


def test_a_whole_score_is_not_compared_with_scores_that_were_cut_off(low_cap):
    # No training episode gets as far as its end, but those before training do.
    trained(PLANT, "env.kwargs.length=100 eval.every=64")
    assert column("run", "eval_return") == [25, 25, 25]
    assert read_json("run")["best"] == {"mean_return": 25, "step": 128}
