import copy
import pickle
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from ppo import ConfigError, PPOWarning
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.making.copies import is_in_use
from ppo.envs.opening import open_envs
from tests.envs.making.scarce_envs import Socketed
from tests.harness import make_agent, tiny_config
from tests.toy_envs import Counter

pytestmark = pytest.mark.usefixtures("warm_processes")

MODULE = "tests.envs.making.scarce_envs"
NUMBERED = f"env.id={MODULE}:Socketed env.index_kwarg=port"
BACKENDS = pytest.mark.parametrize("backend", ["sync", "process"])


def ports():
    return sorted(int(file.name.removeprefix("port_")) for file in Path().glob("port_*"))


@pytest.mark.parametrize(
    ("name", "source"),
    [("Socketed-v0", None), ("Socketed", None), ("", lambda port: Socketed(port))],
)
def test_each_copy_gets_its_number(name, source):
    config = tiny_config(NUMBERED, f"env.id={MODULE}:{name or 'unused'}")
    with closing(open_envs(config, 3, source, first_env=3)) as envs:
        assert envs.reset(0).tolist() == [[3], [4], [5]]
    assert ports() == []


@pytest.mark.parametrize(("backend", "fault"), [("sync", "raise"), ("process", "exit")])
def test_a_replacement_has_the_number_of_the_copy_that_failed(backend, fault):
    config = tiny_config(
        NUMBERED, f"env.backend={backend} env.workers=2 env.max_restarts=1 env.kwargs.fault={fault}"
    )
    with closing(open_envs(config, 2, first_env=2)) as envs:
        envs.reset(0)
        step = envs.step(np.array([0, 1]))
        assert step.crashed.tolist() == [False, True]
        assert step.observations.tolist() == [[2], [3]]
        assert ports() == [2, 3]


def test_an_evaluations_targets_do_not_depend_on_its_numbers():
    np.savez("prompts.npz", a=np.ones((2, 4)), b=np.ones((2, 4)), c=np.ones((2, 4)))
    config = tiny_config("env.tasks.embeddings=prompts.npz env.index_kwarg=port run.seed=0")
    seen = []

    def build(port, prompts, labels):
        seen.append((port, *{str(target) for (target,) in zip(*labels.values(), strict=True)}))
        return Counter()

    EnvBuilder(config, build, evaluating=True, first_env=4)(0)
    EnvBuilder(config, build, evaluating=False, first_env=4)(0)
    assert seen == [(4, "a"), (4, "b")]


@pytest.mark.parametrize(
    ("overrides", "source", "message"),
    [
        ("env.index_kwarg=prot", None, "takes no argument 'prot'. Did you mean port"),
        ("env.id=CartPole-v1", None, "takes no argument 'port'. Its arguments are: sutton"),
        (f"env.id={MODULE}:forwards env.index_kwarg=seat", None, ".*keyword argument 'seat'"),
        ("", lambda: Counter(), "takes no argument 'port'. Its arguments are: none"),
        ("env.kwargs.port=7000", None, "env.kwargs.port sets this argument too"),
        ("env.backend=native", None, "needs env.backend sync or process"),
        ("", lambda port: SyncVectorEnv([Socketed]), "each env of a SyncVectorEnv"),
    ],
)
def test_a_number_that_cannot_be_passed_is_refused(overrides, source, message):
    with pytest.raises(ConfigError, match=f"env.index_kwarg: .*{message}"):
        make_agent(NUMBERED, overrides, env=source)
    assert ports() == []


@pytest.mark.parametrize(
    ("backend", "busy"),
    [
        ("sync", "OSError"),
        ("sync", "AssertionError"),
        ("sync", "SystemExit"),
        ("process", "OSError"),
    ],
)
def test_a_second_copy_that_fails_gets_advice(backend, busy):
    overrides = f"env.id={MODULE}:Socketed env.backend={backend} env.kwargs.busy={busy}"
    advice = "env.index_kwarg.* env.num_envs=1 and eval.source=training"
    with pytest.raises(ConfigError, match=f"{busy}: port 0 is taken .*{advice}") as caught:
        make_agent(overrides, "env.workers=2")
    assert "\n" not in str(caught.value)
    assert ports() == []


@BACKENDS
def test_an_evaluation_copy_that_fails_names_eval_source_first(backend):
    config = tiny_config(f"env.id={MODULE}:Socketed env.num_envs=1 env.backend={backend}")
    with (
        closing(Socketed()),
        pytest.raises(ConfigError, match=r"taken .* eval.source=.*index_kwarg"),
    ):
        open_envs(config, 1, evaluating=True, first_env=1)


def test_the_only_copy_keeps_its_own_exception():
    with closing(Socketed()), pytest.raises(OSError, match="port 0 is taken"):
        make_agent(f"env.id={MODULE}:Socketed env.num_envs=1")


def test_a_wrong_argument_is_not_blamed_on_other_copies():
    config = tiny_config(f"env.id={MODULE}:Socketed env.kwargs.prot=1")
    with pytest.raises(ConfigError, match=r"env.kwargs.prot: the env could not be built.*\d\)$"):
        open_envs(config, 1, evaluating=True, first_env=2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        lambda env: gym.wrappers.TimeLimit(env, 5),
        lambda env: SyncVectorEnv([lambda: env]),
    ],
)
def test_an_instance_is_refused_until_it_is_closed(wrap):
    rig, config = Socketed(), tiny_config()
    first = open_envs(config, 1, lambda: wrap(rig))
    with pytest.raises(ConfigError, match=r"in use already.* eval.source=training"):
        open_envs(config, 1, lambda: wrap(rig), evaluating=True)
    assert ports() == [0]
    first.close()
    with closing(open_envs(config, 1, lambda: wrap(rig), evaluating=True)) as second:
        assert second.reset(0).tolist() == [[0]]


def test_an_agent_that_is_dropped_lets_go_of_its_env():
    rig = Counter()
    make_agent("env.num_envs=1", env=lambda: rig)
    assert make_agent("env.num_envs=1", env=lambda: rig).config.env.num_envs == 1


def test_each_worker_may_have_a_cached_env_of_its_own():
    config = tiny_config(f"env.id={MODULE}:cached_rig env.backend=process env.workers=2")
    with closing(open_envs(config, 2)) as envs:
        assert len(set(envs.reset(0).flat)) == 2
    with pytest.raises(ConfigError, match=r"Socketed that is in use already.*env.num_envs=1"):
        open_envs(config.replace("env", workers=1), 2)


@pytest.mark.parametrize(
    ("value", "remedy"), [("CartPole-v1", "eval.env.id=CartPole-v1"), (0, "eval_env=lambda")]
)
def test_a_bad_eval_env_is_named(value, remedy):
    with pytest.raises(ConfigError, match=f"^eval_env= takes a function.*{remedy}"):
        make_agent(eval_env=value).evaluate()


def test_an_env_is_handed_on_as_it_is_and_can_still_be_cloned():
    builder = EnvBuilder(tiny_config(), Counter)
    env = builder(0)
    assert type(env) is Counter
    for clone in copy.deepcopy(env), pickle.loads(pickle.dumps(env)):
        clone.close()
        assert (clone.closed, env.closed, is_in_use(env)) == (True, False, True)
    env.close()
    assert (env.closed, is_in_use(env), "close" in vars(env)) == (True, False, False)


def test_a_missing_file_is_not_blamed_on_other_copies():
    with pytest.raises(FileNotFoundError, match="missing"):
        open_envs(tiny_config(), 1, lambda: open("missing"), evaluating=True, first_env=2)  # noqa: SIM115


def test_copies_that_hold_one_inner_env_are_warned_of():
    def holding(inner):
        env = Counter()
        env.simulator = inner
        return env

    make_agent(env=lambda: holding(Counter())).close()
    only = Counter()
    with pytest.warns(PPOWarning, match=r"Counter\.simulator is one and the same env"):
        make_agent(env=lambda: holding(only)).close()
