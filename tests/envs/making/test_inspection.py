"""Wrappers that falsify scores, the old gym and raw Atari screens are named."""

import sys
import types
import warnings

import gymnasium as gym
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ppo import ConfigError, PPOWarning
from ppo.__main__ import main
from tests.envs.untidy_envs import OldSpaces, normalized
from tests.evaluation.scarce_envs import Lamp
from tests.harness import make_agent, needs, trained

pytestmark = pytest.mark.usefixtures("warm_processes")

LAMP = "env.id=tests.evaluation.scarce_envs:Lamp"


class Doubling(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class HomeMade(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.stats = types.SimpleNamespace(mean=0.0, count=0)


class Smoothing(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.stats = {"mu": 0.0, "momentum": 0.99}


@pytest.mark.parametrize(
    ("wrapper", "key"),
    [
        ("NormalizeObservation", "ppo.normalize_observations"),
        ("NormalizeReward", "ppo.normalize_rewards"),
        ("{id: ClipReward, kwargs: {max_reward: 0.5}}", "ppo.reward_clip"),
        (f"{__name__}:Doubling", "compute_rewards"),
        (f"{__name__}:HomeMade", "ppo.normalize_observations or"),
        (f"{__name__}:Smoothing", "ppo.normalize_observations or"),
    ],
)
def test_a_wrapper_is_named_once_with_the_key_for_its_job(wrapper, key):
    with pytest.warns(PPOWarning, match=rf"The wrapper \w+ .*{key}") as caught:
        trained(LAMP, f"env.wrappers=[{wrapper}]")
    assert len(caught) == 1


@pytest.mark.parametrize("backend", ["sync", "process"])
def test_a_wrapper_inside_a_factory_is_named_in_training_and_in_evaluate(backend, capsys):
    with pytest.warns(PPOWarning, match="NormalizeReward") as caught:
        trained(
            f"env.id={normalized.__module__}:normalized run.dir=run",
            f"env.backend={backend} env.workers=1",
        )
    assert len(caught) == 1
    with warnings.catch_warnings(action="always"):
        assert main(["evaluate", "run", "env.backend=sync"]) == 0
    assert "warning: The wrapper NormalizeReward" in capsys.readouterr().err


@pytest.mark.parametrize(
    "build",
    [
        lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Lamp] * 2)),
        lambda: SyncVectorEnv([normalized] * 2),
        lambda: AsyncVectorEnv([normalized] * 2),
    ],
)
def test_a_wrapper_around_or_inside_a_vector_env_is_named(build):
    envs = build()
    with pytest.warns(PPOWarning, match="NormalizeReward"):
        make_agent(env=envs).close()
    envs.close()


def test_wrappers_that_only_reshape_or_watch_are_not():
    harmless = "env.wrappers=[RecordEpisodeStatistics, FlattenObservation]"
    assert trained(LAMP, harmless).steps == 128  # a warning would be an error here


def test_the_old_gym_is_recognised(monkeypatch):
    class Legacy(type("Env", (), {"__module__": "gym.core"})):
        pass

    with pytest.raises(ConfigError, match=r"Legacy is an env of the old gym.*import gymnasium"):
        make_agent(env=Legacy)
    with pytest.raises(ConfigError, match="observation_space is from the old gym"):
        make_agent(env=OldSpaces)
    registration = types.SimpleNamespace(registry={"Legacy-v0": None})
    monkeypatch.setitem(sys.modules, "gym.envs.registration", registration)
    with pytest.raises(ConfigError, match="registered with the old gym"):
        make_agent("env.id=Legacy-v0")


@needs("ale_py")
def test_an_old_atari_id_is_found_and_raw_screens_get_a_hint():
    with pytest.warns(PPOWarning, match=r"env\.atari=true and env\.markov_length=4"):
        agent = make_agent("env.id=Breakout-v0 env.num_envs=1 env.backend=sync network.policy=[1]")
    agent.close()
