import importlib.util
from pathlib import Path

import gymnasium as gym
import pytest

from ppo import PPO, ConfigError
from tests.harness import make_agent
from tests.toy_envs import Counter


def test_kwargs_and_wrappers():
    wrappers = (
        "env.wrappers=[{id: TimeLimit, kwargs: {max_episode_steps: 2^2}}, FlattenObservation]"
    )
    agent = make_agent("env.id=tests.toy_envs:Counter env.kwargs={length: 9, reward: 2}", wrappers)
    assert agent.evaluate().mean_return == 8


def test_a_module_beside_the_config_registers_its_env():
    Path("project").mkdir()
    Path("project/my_worlds.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'tests.toy_envs:Counter')"
    )
    Path("project/c.yaml").write_text("env: {id: 'my_worlds:Mine-v0'}")
    agent = PPO("project/c.yaml")
    assert agent.evaluate().mean_length == 3
    assert agent.config.python_path == [str(Path("project").resolve())]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "env.id=CartPol-v1",
            "env.id: no env is registered as 'CartPol-v1'. Did you mean CartPole",
        ),
        ("env.id=cartpole", "Did you mean CartPole-v1"),
        ("env.id=Pendulum-v0", "Did you mean Pendulum-v1"),
        ("env.id=null", "env.id: this key is required"),
        ("env.id=nowhere:Env-v0", "cannot import nowhere"),
        ("env.id=tests.toy_envs:Countr", "Did you mean Counter"),
        (
            "env.wrappers=[{id: 'ppo:KeepFeatures', kwargs: {indices: [4]}}]",
            "env.wrappers.0.kwargs.indices: .* from 0 to 3",
        ),
        ("env.kwargs.gravty=1", "command line: env.kwargs.gravty: the env could not be built"),
        ("env.wrappers=[TimeLimt]", "env.wrappers.0: gymnasium.wrappers has no TimeLimt. Did you"),
        ("env.wrappers=[TimeLimit]", "max_episode_steps"),
    ],
)
def test_bad_envs(overrides, message):
    with pytest.raises(ConfigError, match=message):
        make_agent(overrides)


@pytest.mark.parametrize(
    ("env_id", "extra"),
    [
        ("ALE/Pong-v5", "atari"),
        ("LunarLander-v3", "box2d"),
        ("Hopper-v5", "mujoco"),
        ("MiniGrid-Empty-5x5-v0", "minigrid"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(env_id, extra, monkeypatch):
    monkeypatch.delitem(gym.registry, "ALE/Pong-v5", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=rf'env.id: .* pip install "\.\[{extra}\]"'):
        make_agent(f"env.id={env_id}")


def test_one_env_cannot_stand_for_many():
    env = Counter()
    with pytest.raises(ConfigError, match="takes a function that builds a new env"):
        make_agent(env=env)
    with pytest.raises(ConfigError, match="must build a new env on every call"):
        make_agent(env=lambda: env)
