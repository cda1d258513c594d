import typing
from contextlib import closing

import numpy as np
import pytest

from ppo import ConfigError
from ppo.config.keys import EnvConfig
from ppo.envs.backend_table import BACKENDS, BackendKind, Feature, Refusal
from ppo.envs.backends.sync import SyncBackend
from ppo.envs.opening import open_envs
from tests.harness import make_agent, needs, tiny_config

TASKS = "env.tasks.embeddings=one.npz"


def test_the_table_has_a_row_for_each_choice_of_the_config_key():
    choices = typing.get_args(EnvConfig.model_fields["backend"].annotation)
    assert sorted(choices) == sorted(["auto", *BACKENDS])


def test_a_row_is_all_that_a_new_backend_needs(monkeypatch):
    class Mine(SyncBackend):
        name = "mine"

    def open_mine(builder, count):
        return Mine([builder(index) for index in range(count)], builder, builder.config)

    refusals = (Refusal({Feature.ACTION_REPEAT}, "mine repeats nothing"),)
    monkeypatch.setitem(BACKENDS, "mine", BackendKind(open_mine, refusals))
    config = tiny_config().replace("env", backend="mine")
    for evaluating, name in (False, "mine"), (True, "sync"):
        with closing(open_envs(config, 2, evaluating=evaluating)) as envs:
            assert envs.name == name
    with pytest.raises(ConfigError, match=r"env\.backend: mine repeats nothing"):
        open_envs(config.replace("env", action_repeat=2), 2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.backend=native env.id=Pendulum-v1", "env.backend: cannot be native: the env has no"),
        ("env.backend=native env.action_repeat=2", "takes no env.wrappers or env.action_repeat"),
        ("env.backend=envpool env.wrappers=[FlattenObservation]", "takes no env.wrappers"),
        ("env.backend=envpool env.id=tests.toy_envs:Counter", "needs a registered env.id"),
        ("env.backend=envpool env.max_restarts=1", "takes neither env.max_restarts"),
        (f"env.backend=envpool {TASKS}", "nor env.tasks"),
        (f"env.backend=native {TASKS}", "nor env.tasks"),
        ("env.backend=native env.kwargs.render_mode=human", "not take env.kwargs.render_mode"),
        pytest.param(
            "env.backend=native env.id=ALE/Pong-v5", "needs env.atari=true", marks=needs("ale_py")
        ),
        ("env.atari=true", "env.atari: needs an Atari env.id"),
        pytest.param(
            "env.backend=envpool env.kwargs.sutton_barto_reward=true",
            "env.kwargs.sutton_barto_reward: envpool does not take",
            marks=needs("envpool"),
        ),
    ],
)
def test_a_backend_that_would_change_the_env_is_refused(overrides, message):
    np.savez("one.npz", red=np.ones((2, 2)))
    with pytest.raises(ConfigError, match=message):
        make_agent(overrides)
