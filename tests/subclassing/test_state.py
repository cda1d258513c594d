"""A resumed subclass goes on as the unbroken one does, or is told what it has lost."""

import collections
import dataclasses
import datetime
import enum
import fractions
import functools
import itertools
import threading
import typing
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ppo
from ppo import PPO, ActorCritic, ConfigError, PPOError, PPOWarning
from tests import toy_envs
from tests.crashes import crashed, resumes_exactly
from tests.harness import checkpoint, make_agent, read_json, same_weights, trained, weights

LONGER = ["ppo.total_steps=160"]


def shaped(build, advance):
    """An agent that keeps `build(agent)`, and whose rewards depend on `advance(agent)`."""

    class Agent(PPO):
        def on_train_start(self):
            self.kept = build(self)

        @torch.no_grad()
        def compute_rewards(self, rollout):
            return rollout.rewards + float(advance(self)) * rollout.values

    return Agent


class RunningTotal:
    def __init__(self):
        self.total = 0.0

    def __call__(self, amount=1.0):
        self.total += amount
        return self.total


class Slotted:
    __slots__ = ("agent", "count")

    def __init__(self, agent):
        self.agent, self.count = agent, 0

    def tick(self):
        self.count += self.agent.iteration
        return self.count


class Fading(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.calls, self.history = nn.BatchNorm1d(1), 0, []
        self.register_buffer("scratch", torch.zeros(()), persistent=False)

    def forward(self):
        self.calls += 1
        self.history.append(self.calls)
        self.scratch += 1
        if self.calls == 2:
            self.norm.eval()
        normalised = self.norm(torch.tensor([[1.0], [3.0]]))[0, 0]
        return normalised / self.calls + len(self.history) + self.scratch


class Phase(enum.Enum):
    EARLY, LATE = 1, 2


Visit = collections.namedtuple("Visit", "step weight")


@dataclasses.dataclass
class Node:
    parent: "Node | None" = None
    children: list = dataclasses.field(default_factory=list)


def counter():
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    return advance


def count_visits(agent):
    agent.kept[agent.iteration % 2][agent.iteration] += 1
    return sum(sum(inner.values()) for inner in agent.kept.values())


def log_visit(agent):
    agent.kept.append(Visit(agent.steps, RunningTotal()))
    return sum(visit.weight() for visit in agent.kept)


def grow_tree(agent):
    leaf = getattr(agent, "leaf", agent.kept)
    agent.leaf = Node(leaf)
    leaf.children.append(agent.leaf)
    node, depth = agent.kept, 0
    while node.children:
        assert node.children[0].parent is node
        node, depth = node.children[0], depth + 1
    return depth


def switch(agent, later):
    if agent.iteration == 1:
        agent.kept = later
    return agent.kept


def part_ways(agent):
    agent.kept[1] = agent.kept[1] + 1
    return agent.kept[0] - agent.kept[1]


def forget(agent):
    if agent.iteration == 1:
        del agent.kept
    return hasattr(agent, "kept")


def accumulate_gradient(agent):
    with torch.enable_grad():
        agent.kept.bias.sum().backward()
    return agent.kept.bias.grad.sum()


def raise_dropout(agent):
    agent.kept.p += 0.1
    return agent.kept.p


def choose_head(agent):
    agent.chosen = agent.kept[agent.iteration % 3 // 2]
    agent.chosen.bias += 1
    return agent.kept[0].bias - 2 * agent.kept[1].bias


def swap_heads(agent):
    agent.kept.reverse()
    agent.kept[0].bias += agent.iteration
    return agent.kept[1].bias


def copy_target(agent):
    bias = agent.kept.bias + 1
    agent.kept = nn.Linear(1, 1).requires_grad_(False)
    agent.kept.bias += bias
    return bias


def grow_buffer(agent):
    agent.kept.running_mean = torch.cat([agent.kept.running_mean, torch.ones(1)])
    return agent.kept.running_mean.sum()


def add_third(agent):
    agent.kept[0] += fractions.Fraction(1, 3)
    return agent.kept[0]


def hooked(agent):
    layer = nn.Identity()
    agent.handle = layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    return layer


def remove_hook(agent):
    if agent.iteration == 1:
        agent.handle.remove()
    return agent.kept(1.0)


def two_heads(agent):
    return [nn.Linear(1, 1), nn.Linear(1, 1)]


class Box(typing.Generic[typing.AnyStr], RunningTotal):
    pass


KINDS = {
    "hook that is removed": (hooked, remove_hook),
    "attribute that points at one module or another": (two_heads, choose_head),
    "modules that change places": (two_heads, swap_heads),
    "frozen target that is copied anew": (
        lambda a: nn.Linear(1, 1).requires_grad_(False),
        copy_target,
    ),
    "buffer that grows": (lambda a: nn.BatchNorm1d(1), grow_buffer),
    "generic class": (lambda a: Box[str](), lambda a: a.kept()),
    "fraction and date": (lambda a: [fractions.Fraction(0), datetime.date.today()], add_third),
    "callable object": (lambda a: RunningTotal(), lambda a: a.kept()),
    "slots and a reference to the agent": (Slotted, lambda a: a.kept.tick()),
    "bound method": (lambda a: Slotted(a).tick, lambda a: a.kept()),
    "partial": (lambda a: functools.partial(RunningTotal(), 0.5), lambda a: a.kept()),
    "closure": (lambda a: counter(), lambda a: a.kept()),
    "module with plain state": (lambda a: Fading(), lambda a: a.kept()),
    "nested module with plain state": (lambda a: {"x": [Fading()]}, lambda a: a.kept["x"][0]()),
    "setting of a stock layer": (lambda a: nn.Dropout(0.0), raise_dropout),
    "accumulated gradient": (lambda a: nn.Linear(1, 1), accumulate_gradient),
    "counters in a defaultdict": (
        lambda a: collections.defaultdict(collections.Counter),
        count_visits,
    ),
    "lambdas in a defaultdict": (
        lambda a: collections.defaultdict(lambda: collections.defaultdict(lambda: 2)),
        count_visits,
    ),
    "new objects in named tuples": (lambda a: collections.deque(maxlen=4), log_visit),
    "tree with parents": (lambda a: Node(), grow_tree),
    "enum": (lambda a: Phase.EARLY, lambda a: switch(a, Phase.LATE).value),
    "function": (lambda a: torch.sin, lambda a: switch(a, torch.cos)(torch.ones(()))),
    "method of the agent": (lambda a: a.stop, lambda a: switch(a, a.close) == a.close),
    "one tensor that becomes two": (lambda a: [torch.zeros(())] * 2, part_ways),
    "deleted attribute": (lambda a: 1, forget),
    "action space": (lambda a: a.action_space.seed(3), lambda a: a.action_space.sample()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_ordinary_python_state_comes_back(kind):
    resumes_exactly("eval.every=0", cls=shaped(*KINDS[kind]))


def test_weights_that_a_hook_froze_stay_frozen():
    class Agent(PPO):
        def on_iteration_end(self, metrics):
            if self.iteration == 1:
                self.network.policy_body.requires_grad_(False)
                self.frozen_at = weights(self.network.policy_body)

    agent, _ = resumes_exactly(cls=Agent)
    assert same_weights(agent.frozen_at, agent.network.policy_body.state_dict())


def test_plain_state_in_a_custom_network_comes_back():
    class Network(ActorCritic):
        def __init__(self, spec):
            super().__init__(spec)
            self.gain = 1.0

        def forward(self, states):
            return super().forward(states * self.gain)

    class Agent(PPO):
        network_class = Network

        def on_iteration_start(self):
            self.network.gain *= 0.5

    assert resumes_exactly(cls=Agent)[0].network.gain == 0.5**6


TICKS = itertools.count()
TOTALS = {"reward": 0.0}


def add_to_global(agent):
    TOTALS["reward"] += 1
    return TOTALS["reward"]


class CountsOnItsClass(PPO):
    calls = 0

    def compute_rewards(self, rollout):
        type(self).calls += 1
        return rollout.rewards * self.calls


class CountsInGlobals(PPO):
    def compute_rewards(self, rollout):
        return rollout.rewards + next(TICKS) + add_to_global(self)


def remembering(agent, calls=[]):  # noqa: B006
    calls.append(1)
    return len(calls)


class CountsElsewhere(PPO):
    def compute_rewards(self, rollout):
        toy_envs.TALLY += 1
        return rollout.rewards + toy_envs.TALLY + remembering(self)


class RewritesItsConfig(PPO):
    def on_iteration_end(self, metrics):
        self.config = self.config.replace("ppo", value_coef=self.iteration)


class DrawsFromASet(PPO):
    def on_train_start(self):
        self.seen = set(range(100))
        self.seen -= set(range(100)) - {1, 8}  # its table stays large

    def compute_rewards(self, rollout):
        return rollout.rewards + next(iter(self.seen))


def take_view(agent):
    agent.row = agent.kept[agent.iteration]
    return 0


def swap_nested(agent):
    if agent.iteration == 0:
        agent.kept["heads"].reverse()
    return 0


def swap_layer(agent):
    agent.kept[0] = nn.ReLU()
    return 0


def with_counter(agent):
    layer = nn.Identity()
    layer.ticks = itertools.count()
    return layer


def local_objects(agent):
    class Local:
        pass

    agent.kept.append(Local())
    return 0


def snapshots(agent):
    agent.kept.append(nn.Linear(1, 1).requires_grad_(False))
    return 0


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (shaped(lambda a: itertools.count(), lambda a: next(a.kept)), r"self\.kept \(a count\)"),
        (shaped(lambda a: iter(range(9)), lambda a: next(a.kept)), r"self\.kept \(a range_iter"),
        (shaped(lambda a: Slotted(threading.Lock()), lambda a: 0), r"self\.kept\.agent \(a lock\)"),
        (shaped(lambda a: [], local_objects), r"self\.kept could not be rebuilt"),
        (shaped(lambda a: collections.deque(), snapshots), r"self\.kept could not be rebuilt"),
        (shaped(lambda a: abs, lambda a: switch(a, lambda x: x)(1)), r"self\.kept could not be"),
        (shaped(with_counter, lambda a: next(a.kept.ticks)), r"self\.kept\.ticks \(a count\)"),
        (shaped(lambda a: torch.zeros(9, 2), take_view), r"self\.row could not be rebuilt"),
        (shaped(lambda a: nn.Tanh(), lambda a: switch(a, nn.ReLU()) is None), r"self\.kept could"),
        (shaped(lambda a: {"heads": two_heads(a)}, swap_nested), r"else at .*\[0\]\.weight"),
        (shaped(lambda a: nn.Sequential(nn.Tanh()), swap_layer), r"else at self\.kept\.0"),
        (CountsElsewhere, r"toy_envs\.TALLY, the defaults or attributes of remembering"),
        (RewritesItsConfig, r"changed self\.config, which is not saved"),
        (DrawsFromASet, r"the set self\.seen has another order"),
        (CountsOnItsClass, r"changed CountsOnItsClass\.calls, which is not saved"),
        (CountsInGlobals, "changed TICKS, TOTALS, which is not saved"),
    ],
)
def test_what_is_lost_is_named_and_the_resume_is_not_called_exact(kind, reason, monkeypatch):
    monkeypatch.setattr(toy_envs, "TALLY", 0, raising=False)
    crashed("eval.every=0", cls=kind)
    with pytest.warns(PPOWarning, match=f"The resume is inexact: .*{reason}"):
        kind.resume("run").train()
    assert not read_json("run")["resumes"][0]["exact"]


def test_the_rest_of_a_helper_is_saved_without_the_field_that_is_left_out():
    def build(agent):
        helper = RunningTotal()
        helper.lock = threading.Lock()
        return helper

    kind = type("Agent", (shaped(build, lambda a: a.kept()),), {}, unsaved=["kept.lock"])
    assert resumes_exactly(cls=kind)[0].kept.total == 6


def test_state_behind_a_property_a_hook_a_private_name_or_on_the_policy_comes_back():
    class Annealer(RunningTotal):
        def __call__(self, metrics):
            super().__call__()

    class PPO(ppo.PPO):  # its private names are mangled as ours are
        rate = property(lambda self: vars(self)["rate"], lambda s, v: vars(s).update(rate=v / 2))

        def on_train_start(self):
            self.rate, self.__calls, self.policy.visits = 128, 0, 0
            self.on_iteration_end = Annealer()

        def on_iteration_start(self):
            self.rate, self.__calls = self.rate, self.__calls + 1
            self.policy.visits += 1

    agent, _ = resumes_exactly(cls=PPO)
    assert (agent.rate, agent._PPO__calls) == (1, 6)
    assert (agent.policy.visits, agent.on_iteration_end.total) == (6, 6)


def test_a_load_state_dict_that_drops_something_is_noticed():
    class Careless(RunningTotal):
        def state_dict(self):
            return {"total": self.total}

        def load_state_dict(self, state):
            pass

    kind = shaped(lambda a: Careless(), lambda a: a.kept())
    crashed(cls=kind)
    with pytest.warns(PPOWarning, match=r"self\.kept could not be rebuilt"):
        kind.resume("run").train()


def test_a_loss_that_the_script_had_replaced_is_missed():
    agent = make_agent("run.dir=run")
    agent.value_loss = lambda batch, output: output.value.mean()
    agent.train()
    with pytest.warns(PPOWarning, match=r"self\.value_loss could not be rebuilt"):
        PPO.resume("run", LONGER).train()


def test_a_log_outside_the_agent_and_unchanged_globals_cost_no_warning():
    log = []

    class Agent(PPO):
        def on_iteration_end(self, metrics):
            log.append(self.steps * len(LONGER))

    resumes_exactly(cls=Agent)
    assert log[:4] == [32, 64, 96, 96]


class Large(PPO, unsaved=["connection", "table", "teacher", "fading.cache"]):
    def on_train_start(self):
        self.connection, self.table = threading.Lock(), np.zeros(10**6)
        self.teacher = nn.Linear(1000, 1000).requires_grad_(False)
        self.fading = Fading()
        self.fading.cache = threading.Lock()
        self.view = {"table": self.table, "calls": 0}

    def compute_rewards(self, rollout):
        self.view["calls"] += 1
        return rollout.rewards * self.view["calls"]


def test_attributes_can_be_left_out_of_checkpoints():
    agent, _ = resumes_exactly(cls=type("Child", (Large,), {}))
    assert agent.view["table"] is agent.table
    assert Path("run/checkpoints/last.pt").stat().st_size < 100_000
    assert list(checkpoint("run")["training"]["modules"]) == ["fading"]


def test_a_module_that_learns_and_is_left_out_makes_the_resume_inexact():
    class Agent(PPO, unsaved="head"):
        def on_train_start(self):
            self.head = nn.Linear(1, 1)

    crashed(cls=Agent)
    with pytest.warns(PPOWarning, match=r"self\.head learns, but is left out"):
        Agent.resume("run").train()


def test_only_a_subclasss_own_names_can_be_left_out():
    with pytest.raises(PPOError, match="names of your own attributes, not 'optimizer'"):
        type("Agent", (PPO,), {}, unsaved=["optimizer"])


class Bonus(PPO):
    def __init__(self, config, weight=0.0, shape=None, **others):
        super().__init__(config, **others)
        self.doubled, self.shape = 2 * weight, shape
        self.horizon = self.config.ppo.total_steps


class PassesOn(Bonus):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


def resumed(kind, *overrides, **arguments):
    agent = kind.resume("run", overrides, **arguments)
    agent.train()
    return agent


@pytest.mark.parametrize("kind", [Bonus, PassesOn])
def test_constructor_arguments_come_back_under_a_new_budget_and_can_be_given_anew(kind):
    kind(make_agent("run.dir=run").config, 0.5, shape=torch.tanh).train()
    agent = resumed(PPO, *LONGER)
    assert (agent.doubled, agent.shape, agent.horizon) == (1.0, torch.tanh, 160)
    assert resumed(kind, weight=2).doubled == 4
    assert resumed(kind, "ppo.total_steps=192").doubled == 4


def test_an_argument_that_cannot_be_saved_is_asked_for():
    class Needy(PPO):
        def __init__(self, config, lock):
            super().__init__(config)

    trained("run.dir=run", cls=Bonus, shape=lambda x: x)
    with pytest.warns(PPOWarning, match="the argument shape cannot be saved. Pass it to resume"):
        resumed(Bonus, *LONGER)
    run = trained(cls=Needy, lock=threading.Lock()).run_dir
    with pytest.raises(ConfigError, match=r"Pass it again: Needy\.resume\(run, lock=\.\.\.\)"):
        Needy.resume(run)
    assert Needy.resume(run, lock=threading.Lock()).train().episodes == 2


class Mixin:
    def __init__(self, config):
        super().__init__(config)
        self.doubled = 0


class Mixed(Mixin, PPO):
    pass


@pytest.mark.parametrize("kind", [Bonus, Mixed])
def test_what_the_script_set_outlasts_a_new_budget_and_can_be_set_anew(kind):
    agent = make_agent("run.dir=run", cls=kind)
    agent.doubled = 7
    agent.network.value_head.requires_grad_(False)
    agent.train()
    again = resumed(kind, *LONGER)
    assert again.doubled == resumed(kind, "ppo.total_steps=192").doubled == 7
    assert same_weights(weights(agent.network.value_head), weights(again.network.value_head))
    changed = kind.resume("run")
    changed.doubled = 8
    changed.train()
    assert changed.doubled == 8


def test_inside_an_object_a_copy_of_an_option_follows_its_override_and_a_path_its_folder():
    class Agent(PPO):
        class Options(PPO.Options):
            gain: float = 1.0

        def on_train_start(self):
            self.helper, self.recent = (
                RunningTotal(),
                collections.deque(maxlen=int(self.options.gain)),
            )
            self.helper.gain, self.helper.file = self.options.gain, self.run_dir / "notes"

        def on_iteration_start(self):
            self.recent.append(self.helper())

    trained("run.dir=first", cls=Agent)
    Path("first").rename("run")
    assert resumed(Agent).helper.file == Path("run/notes")
    agent = resumed(Agent, "options.gain=3", *LONGER)
    assert list(agent.recent) == [4, 5]
    assert vars(agent.helper) == {"total": 5, "gain": 3, "file": Path("run/notes")}
