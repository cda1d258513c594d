"""A resume is called exact only if the envs are known to be as they were."""

import itertools
import random
import socket

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils import EzPickle

from ppo import PPO, EnvError, PPOWarning
from ppo.envs.backends.inventory import first_change, first_opaque, take_inventory
from tests.crashes import crashed, resumes_exactly
from tests.evaluation.scarce_envs import Lamp
from tests.harness import column, make_agent, needs, read_json

pytestmark = pytest.mark.usefixtures("warm_processes")

ENVS = "tests.envs.untidy_envs"
on_both_backends = pytest.mark.parametrize(
    "backend", ["env.backend=sync", "env.backend=process env.workers=1"], ids=["sync", "process"]
)


@on_both_backends
def test_a_counter_across_episodes_is_named(backend):
    crashed(f"env.id={ENVS}:Ageing", backend)
    with pytest.warns(PPOWarning, match=r"inexact: Ageing\.begun of env 0 is not as it was"):
        PPO.resume("run").train()
    assert not read_json("run")["resumes"][0]["exact"]


@on_both_backends
def test_an_envs_own_state_dict_makes_the_resume_exact(backend):
    resumes_exactly(f"env.id={ENVS}:SavesItsAge eval.every=0", backend)


@pytest.mark.parametrize("replay", [50, 0])
def test_a_whole_state_dict_needs_no_replay(replay):
    resumes_exactly(f"env.id={ENVS}:unseeded env.max_replay_steps={replay}")


def test_records_that_the_env_never_reads_do_not_count():
    resumes_exactly(f"env.id={ENVS}:Diarist")


def test_a_state_dict_that_cannot_be_stored_is_explained():
    crashed(f"env.id={ENVS}:SavesAnObject")
    with pytest.warns(PPOWarning, match=r"SavesAnObject\.state_dict\(\) holds a object"):
        PPO.resume("run").train()


def test_an_envs_state_survives_a_failure_in_mid_iteration():
    settings = f"env.id={ENVS}:FailsOnce eval.source=none run.checkpoint_every=32 run.dir=run"
    with pytest.raises(EnvError):
        make_agent(settings).train()
    with pytest.warns(PPOWarning, match="inexact"):
        PPO.resume("run").train()
    # It was saved after 32 steps, in its sixth episode. The next 16 are in episodes 7, 8 and 9.
    assert column("run", "train_reward_per_step")[2] == (6 * 7 + 6 * 8 + 4 * 9) / 16


@needs("Box2D")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_physics_world_that_outlives_its_episodes_is_not_vouched_for():
    crashed("env.id=BipedalWalker-v3 env.kwargs.max_episode_steps=20 eval.source=none")
    with pytest.warns(PPOWarning, match="inexact"):
        PPO.resume("run").train()


@needs("Box2D")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_that_is_built_anew_is():
    resumes_exactly("env.id=LunarLander-v3 env.kwargs.max_episode_steps=20")


class Holder(Lamp):
    shared = 0

    def __init__(self, thing=None):
        super().__init__()
        self.thing = thing

    def read(self):
        return self.thing, self.shared, LEVEL


LEVEL = [0]


def counting(logs=False):
    count = 0
    if logs:
        log = []

    def advance():
        nonlocal count
        count += 1
        if logs:
            log.append(count)

    return advance


class Simulator(EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        self.episodes = 0


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: {"a": [np.zeros(3)]}, lambda thing: thing["a"][0].fill(1)),
        (lambda: Holder(), lambda thing: setattr(thing, "thing", 1)),
        (lambda: np.random.default_rng(0), lambda thing: thing.random()),
        (lambda: random.Random(0), lambda thing: thing.random()),
        (lambda: {"a", "b"}, lambda thing: thing.pop()),
        (lambda: iter([1, 2]), next),
        (counting, lambda thing: thing()),
        (lambda: spaces.Box(0, 1, seed=1), lambda thing: thing.sample()),
        (lambda: spaces.Dict(a=spaces.Discrete(9, seed=1)), lambda thing: thing.sample()),
        (Simulator, lambda thing: setattr(thing, "episodes", 1)),
    ],
)
def test_the_inventory_sees_a_change_at_any_depth(make, change):
    env, before = Holder(make()), take_inventory(Holder(make()))
    assert first_change(before, take_inventory(env)) is first_opaque(before) is None
    change(env.thing)
    assert first_change(before, take_inventory(env)) == "Holder.thing"


def test_the_inventory_sees_class_and_module_variables(monkeypatch):
    before = take_inventory(Holder())
    monkeypatch.setitem(globals(), "LEVEL", [1])
    assert first_change(before, take_inventory(Holder())) == "Holder.LEVEL (a global)"
    monkeypatch.undo()
    monkeypatch.setattr(Holder, "shared", 1)
    assert first_change(before, take_inventory(Holder())) == "Holder.shared"


def test_the_inventory_sees_the_variables_of_the_function_that_made_the_class():
    begun = 0

    class Counting(Lamp):
        def reset(self, **arguments):
            nonlocal begun
            begun += 1
            return super().reset(**arguments)

    before = take_inventory(Counting())
    Counting().reset()
    assert first_change(before, take_inventory(Counting())) == "Counting.begun (in a closure)"


def test_a_space_without_a_seed_is_no_state():
    used = spaces.Discrete(9)
    used.sample()
    assert take_inventory(Holder(used)) == take_inventory(Holder(spaces.Discrete(9)))


def test_what_cannot_be_looked_into_is_named():
    with socket.socket() as link:
        assert first_opaque(take_inventory(Holder([link]))) == "Holder.thing holds a socket"
    levels = (level for level in itertools.count())
    assert first_opaque(take_inventory(Holder(levels))) == "Holder.thing holds a generator"
    sparse = torch.eye(2).to_sparse()
    assert first_opaque(take_inventory(Holder(sparse))) == "Holder.thing holds a Tensor"
    table = dict.fromkeys(range(150_000), 0.0)
    assert first_opaque(take_inventory(Holder(table))) == "Holder.thing holds over 200,000 objects"
