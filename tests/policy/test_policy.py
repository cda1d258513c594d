import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ppo import ConfigError, NonFiniteError, load_policy
from ppo.__main__ import main
from tests.harness import checkpoint, make_agent, python, trained
from tests.toy_envs import Aiming, Counter, Matching


def test_a_new_process_gives_the_same_action_without_importing_envs_or_the_trainer():
    agent = trained("env.markov_length=2", env=lambda: Aiming())
    observations = [[999.5], [1000.9], [1000.0]]
    expected = [agent.policy.act(observation).item() for observation in observations]
    script = f"""
import json, sys
import ppo
policy = ppo.load_policy({str(agent.run_dir)!r})
actions = [policy.act(observation).item() for observation in {observations}]
print(json.dumps([actions, list(sys.modules)]))
"""
    actions, modules = json.loads(python("-c", script).stdout)
    assert actions == expected
    assert "ppo.policy.acting" in modules
    unwanted = ("ppo.system.torchrun", "ppo.trainer", "ppo.envs", "ppo.engines")
    assert [name for name in modules if name.startswith(unwanted)] == []
    assert len(set(expected)) == 3
    assert agent.policy.normalizer.mean.item() == pytest.approx(1000, abs=0.3)


def test_one_observation_gives_one_action_and_a_batch_a_batch():
    discrete, box = make_agent(env=Matching).policy, make_agent(env=Aiming).policy
    assert type(discrete.act(-1)) is int
    assert discrete.act([0, 1]).shape == (2,)
    assert set(discrete.act([0] * 100, deterministic=False).tolist()) == {-1, 0, 1}
    assert Aiming.action_space.contains(box.act(torch.tensor([1000.0])))
    assert box.act(np.full((1, 1), 1000.0)).shape == (1, 1)


def test_an_untrained_policy_starts_in_the_middle_and_explores_across_the_range():
    policy = make_agent(env=Aiming).policy
    assert policy.act([1000]).item() == pytest.approx(55, abs=0.2)
    samples = policy.act([[1000]] * 500, deterministic=False)
    assert np.histogram(samples, bins=5, range=(50, 60))[0].min() > 20


def test_reset_clears_the_stacked_frames_of_all_envs_or_some():
    policy = make_agent("env.markov_length=3 ppo.normalize_observations=false", env=Counter).policy
    seen = []
    policy.network.encoder.register_forward_hook(
        lambda _, __, out: seen.append(out[..., 0].tolist())
    )
    policy.act([[1], [5]])
    policy.act([[2], [6]])
    policy.reset([1])
    policy.act([[3], [7]])
    assert seen[1:] == [[[1, 1, 2], [5, 5, 6]], [[1, 2, 3], [7, 7, 7]]]
    with pytest.raises(ValueError, match=r"Call reset\(\) first"):
        policy.act([4])
    policy.reset()
    policy.act([4])
    assert seen[-1] == [[4, 4, 4]]


def test_a_mask_rules_actions_out():
    policy = make_agent(env=Matching).policy
    actions = policy.act([0] * 100, mask=[[1, 0, 1]] * 100, deterministic=False)
    assert set(actions.tolist()) == {-1, 1}
    assert policy.act(0, mask=[False, True, False]) == 0
    with pytest.raises(ValueError, match="allows no action"):
        policy.act(0, mask=[0, 0, 0])


def test_a_nan_observation_is_refused():
    with pytest.raises(NonFiniteError, match="observation is NaN"):
        make_agent().policy.act([0, np.nan, 0, 0])


def test_loading_leaves_the_random_state_alone():
    run = trained().run_dir
    state = torch.get_rng_state()
    load_policy(run, "best")
    assert state.equal(torch.get_rng_state())


def test_an_override_finds_a_custom_network_that_has_moved(monkeypatch, capsys):
    Path("old").mkdir()
    Path("old/moving.py").write_text(
        "from ppo import PPO, ActorCritic\n"
        "class Network(ActorCritic): pass\n"
        "class Agent(PPO): network_class = Network\n"
    )
    path = list(sys.path)
    run = str(trained("python_path=[old] agent=moving:Agent").run_dir)
    Path("old").rename("new")
    del sys.modules["moving"]
    monkeypatch.setattr(sys, "path", path)
    assert main(["evaluate", run]) == 2
    assert "cannot import moving" in capsys.readouterr().err
    assert main(["evaluate", run, "python_path=[new]"]) == 0
    del sys.modules["moving"]


def test_checkpoints_that_cannot_be_loaded():
    run = trained().run_dir
    torch.save(checkpoint(run) | {"format_version": 99}, "newer.pt")
    torch.save(checkpoint(run) | {"extra": Path("an object")}, "pickle.pt")
    Path("short.pt").write_bytes((run / "checkpoints/last.pt").read_bytes()[:500])
    for path, message in [
        ("gone", "there is no run folder gone"),
        ("runs", f"Runs inside it: {run}"),
        ("newer.pt", "has checkpoint format 99"),
        ("pickle.pt", "is not a ppo checkpoint"),
        ("short.pt", "is damaged"),
    ]:
        with pytest.raises(ConfigError, match=message):
            load_policy(path)
