import itertools
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import pytest

from ppo.envs.opening import open_envs
from ppo.envs.workers import timing
from ppo.system import machine
from tests.harness import tiny_config
from tests.toy_envs import Counter

COUNTER = "env.id=tests.toy_envs:Counter"
SLOW, FAST = 3e-3, 1e-5  # seconds per step


@pytest.mark.parametrize(
    ("overrides", "env", "seconds", "name", "why"),
    [
        ("", None, SLOW, "native", "the env's own vector implementation"),
        ("env.kwargs.render_mode=rgb_array", None, FAST, "sync", "too little"),
        ("env.action_repeat=2 ppo.total_steps=100", None, SLOW, "sync", "too short"),
        (COUNTER, None, SLOW, "process", "a step takes 3 ms, enough for 2 workers"),
        (COUNTER, None, FAST, "sync", "too little to repay workers"),
        ("env.id=tests.envs.worker_envs:GlobalNoise", None, SLOW, "sync", "global random"),
        (f"{COUNTER} env.num_envs=1", None, SLOW, "sync", "nothing to run in parallel"),
        ("", Counter, SLOW, "sync", "may share state with your script"),
        ("", lambda: gym.make_vec("CartPole-v1", 2), SLOW, "vector", "the given CartPoleVectorEnv"),
    ],
)
def test_auto_picks_the_fastest_backend_that_keeps_the_envs_meaning(
    overrides, env, seconds, name, why, monkeypatch
):
    monkeypatch.setattr(machine, "usable_cpus", lambda: 2)
    clock = SimpleNamespace(perf_counter=itertools.count(0, seconds).__next__)
    monkeypatch.setattr(timing, "time", clock)
    config = tiny_config("ppo.total_steps=1e5", overrides)
    with closing(open_envs(config, config.env.num_envs, env)) as envs:
        assert envs.name == name
        assert why in envs.reason


@pytest.mark.parametrize("backend", ["auto", "native", "envpool"])
def test_an_evaluation_steps_the_plain_env(backend):
    with closing(open_envs(tiny_config(f"env.backend={backend}"), 2, evaluating=True)) as envs:
        assert envs.name == "sync"
