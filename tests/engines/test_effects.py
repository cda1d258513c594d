"""A step whose backward pass changes, or whose Python has effects, must not be replayed."""

import dataclasses
import datetime
import functools
import itertools
import logging
import math
import random
import time
from time import perf_counter

import numpy as np
import pytest
import torch
from torch import nn

from ppo import PPO, PPOError, PPOWarning
from ppo.engines.recording import Recording
from tests.harness import trained
from tests.replaying import AUTO, FAST, assert_same_run, replay_recordings, same_run


@pytest.fixture(autouse=True)
def _replays(monkeypatch):
    replay_recordings(monkeypatch)


def with_term(term, start=lambda agent: None, after_two=lambda agent: None):
    """An agent with the extra loss `term(agent, values)`, and code for two of its hooks."""

    class Agent(PPO):
        def on_train_start(self):
            start(self)

        def losses(self, batch, output):
            return super().losses(batch, output) | {"mine": term(self, output.value).mean()}

        def on_iteration_end(self, metrics):
            if self.iteration == 2:
                after_two(self)

    return Agent


def falls_back(build_class, cause):
    """Check that `auto` gives one line, and then trains as the eager engine does."""
    with pytest.warns(PPOWarning, match=cause) as caught:
        fast = trained(AUTO, cls=build_class())
    assert len(caught) == 1
    assert "\n" not in str(caught[0].message)
    assert_same_run(fast, trained("run.engine=eager", cls=build_class()))


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, scale):
        context.scale = scale
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.scale, None


def by_grad_mode(agent, values):
    with torch.set_grad_enabled(agent.iteration >= 2):
        return values * 2


def inside_no_grad(agent, values):
    with torch.no_grad():
        weight = values.abs() * (agent.iteration // 2)
    return values * weight


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        return tensor

    @staticmethod
    def backward(context, gradient):
        return -gradient


def by_later_function(agent, values):
    bias = agent.network.policy_body[1].bias
    return Reverse.apply(bias) if agent.iteration >= 2 else bias


def by_hook(agent, values):
    values = values * 2
    values.register_hook(lambda gradient: gradient * agent.iteration)
    return values


def by_saved_tensor(agent, values):
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: x, lambda x: x * (agent.iteration // 2)
    ):
        return values * values


def by_autocast(agent, values):
    with torch.autocast("cpu", enabled=agent.iteration >= 2):
        return values[None] @ values[:, None]


def unchanged(agent, values):
    return values


def doubling_hook(module, gradients):
    return (2 * gradients[0],)


class ScalesItsResults(PPO):
    def minibatch_step(self, indices):
        results = super().minibatch_step(indices)
        return results | {"loss/total": results["loss/total"] * (self.iteration // 2)}


BACKWARD_CHANGES = {
    "function": with_term(lambda a, v: ScaleGradient.apply(v, float(a.iteration >= 2))),
    "later function": with_term(by_later_function),
    "inside no_grad": with_term(inside_no_grad),
    "grad mode": with_term(by_grad_mode),
    "detach": with_term(lambda a, v: v if a.iteration >= 2 else v.detach()),
    "hook": with_term(by_hook),
    "saved tensor": with_term(by_saved_tensor),
    "autocast": with_term(by_autocast),
    "later weight hook": with_term(
        unchanged, after_two=lambda a: a.network.policy_body[1].bias.register_hook(torch.neg)
    ),
    "later module hook": with_term(
        lambda a, v: a.layer(v),
        start=lambda a: setattr(a, "layer", nn.Tanh()),
        after_two=lambda a: a.layer.register_full_backward_pre_hook(doubling_hook),
    ),
    "buffer": with_term(
        lambda a, v: v * a.gain if a.gain.requires_grad else v.detach() * a.gain,
        start=lambda a: setattr(a, "gain", torch.ones(())),
        after_two=lambda a: a.gain.requires_grad_(),
    ),
    "minibatch_step": ScalesItsResults,
}


@pytest.mark.parametrize("cls", BACKWARD_CHANGES.values(), ids=BACKWARD_CHANGES)
def test_a_change_of_gradients_or_of_the_whole_step_takes_effect(cls):
    falls_back(lambda: cls, "has changed")


def test_a_change_with_no_line_of_its_own_is_blamed_on_the_backward_pass():
    with pytest.raises(PPOError, match="its backward pass has changed"):
        trained(FAST, cls=BACKWARD_CHANGES["later weight hook"])


CALLS = 0


@dataclasses.dataclass(slots=True)
class Clicker:
    clicks: int = 0

    def click(self):
        self.clicks += 1
        return self.clicks


def in_a_global():
    global CALLS
    CALLS = 0

    def count():
        global CALLS
        CALLS += 1
        return CALLS

    return count


def in_a_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


def in_a_class():
    class Tally:
        calls = 0

        def count(self):
            type(self).calls += 1
            return self.calls

    return Tally().count


def in_a_default():
    def count(seen=[]):  # noqa: B006
        seen.append(None)
        return len(seen)

    return count


def in_a_container():
    state = {"train": [{"calls": 0}]}

    def count():
        state["train"][0]["calls"] += 1
        return state["train"][0]["calls"]

    return count


def in_an_array():
    calls = np.zeros(1)
    return lambda: float(np.add(calls, 1, out=calls)[0])


def drawing_from(source, draw):
    return lambda: draw(source)


COUNTERS = {
    "global": (in_a_global, "CALLS"),
    "closure": (in_a_closure, "calls"),
    "class": (in_a_class, r"Tally\.calls"),
    "default": (in_a_default, "seen"),
    "container": (in_a_container, r"state\['train'\]\[0\]"),
    "helper": (lambda: Clicker().click, r"\.clicks"),
    "array": (in_an_array, "calls"),
    "iterator": (lambda: drawing_from(itertools.count(), next), "iterator source"),
    "generator": (lambda: drawing_from((n for n in range(99)), next), "iterator source"),
    "python": (lambda: lambda: 8 * random.random(), "Python's random generator"),
    "numpy": (lambda: lambda: 8 * np.random.rand(), "NumPy's random generator"),
    "own python": (lambda: drawing_from(random.Random(0), lambda r: r.randrange(8)), "source"),
    "own numpy": (
        lambda: drawing_from(np.random.default_rng(0), lambda r: r.integers(8)),
        "source",
    ),
}


def warming_up(count):
    return with_term(lambda agent, values: values * float(count() > 5))


@pytest.mark.parametrize(("counter", "name"), COUNTERS.values(), ids=COUNTERS)
def test_a_counter_is_named_before_it_matters_and_is_not_advanced(counter, name):
    falls_back(lambda: warming_up(counter()), rf"{name} at test_effects\.py:\d+;")


def test_the_line_is_the_one_that_assigns_and_a_named_engine_fails():
    line = Clicker.click.__code__.co_firstlineno + 1
    with pytest.raises(PPOError, match=rf"click\(\) changes .*clicks at test_effects\.py:{line};"):
        trained(FAST, cls=warming_up(Clicker().click))


def test_a_counter_that_starts_later_is_noticed_then():
    def build_class():
        count = in_a_closure()
        return with_term(lambda a, v: v * float(a.iteration >= 2 and count() > 3))

    falls_back(build_class, "changes calls")


def test_a_first_call_that_differs_is_not_taken_for_a_cache():
    def term(agent, values):
        was_first, agent.first = agent.first, False
        return values * float(was_first)

    falls_back(lambda: with_term(term, lambda a: setattr(a, "first", True)), r"Agent\.first")


def start_a_total(agent):
    agent.total = torch.zeros(1)
    agent.view = agent.total.numpy()


def rebind_data(agent, values):
    agent.total.data = agent.total + 1
    return values * agent.total


def write_through_numpy(agent, values):
    scaled = values + agent.total
    agent.view[0] += 1
    return scaled


def read_in_backward(agent, values):
    values.register_hook(lambda gradient: gradient * gradient.tolist()[0])
    return values


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (rebind_data, r"assigns to a tensor's \.data at test_effects"),
        (write_through_numpy, "through NumPy"),
        (read_in_backward, "depends on a tensor's values at test_effects"),
        (lambda a, v: v * (time.time() > 0), "reads the clock at test_effects"),
        (lambda a, v: v * (perf_counter() > 0), "reads the clock"),
        (lambda a, v: v * (datetime.datetime.now().year > 0), "reads the clock"),
        (lambda a, v: v * (np.random.default_rng().random() < 2), "system's random numbers"),
        (lambda a, v: print("step") or v, "prints"),
    ],
)
def test_what_bypasses_the_recording_is_refused(term, cause):
    falls_back(lambda: with_term(term, start_a_total), cause)


def test_a_write_that_an_operation_does_not_declare_is_undone_and_reported():
    @torch.library.custom_op("effects_test::tick", mutates_args=())
    def tick(total: torch.Tensor) -> torch.Tensor:
        return total.add_(1).clone()

    falls_back(lambda: with_term(lambda a, v: v * tick(a.total), start_a_total), "not declare")


WEIGHTS = {"terms": [0.5, 0.25], "table": np.arange(3.0)}


@dataclasses.dataclass
class Sum:
    total: object = 0

    def add(self, term):
        self.total = self.total + term


def with_local_state(agent, values):
    terms, total, calls = [], Sum(), 0

    def add(weight):
        nonlocal calls
        calls += 1
        terms.append(weight * values)

    for weight in WEIGHTS["terms"]:
        add(weight)
    for term in iter(terms):
        total.add(term)
    return total.total / calls


def with_caches():
    memo = {}

    @functools.cache
    def ramp(size):
        return torch.linspace(0, 1, size)

    def term(agent, values):
        if not hasattr(agent, "ones"):
            agent.ones = torch.ones(len(values))
        scale = memo.setdefault(agent.iteration, math.sqrt(2))
        return values * agent.ones * ramp(len(values)) * scale

    return term


def with_libraries(agent, values):
    import colorsys

    logging.getLogger(__name__).debug("not shown")
    return values * float(np.mean(WEIGHTS["table"])) * colorsys.rgb_to_hsv(0.2, 0.4, 0.4)[0]


def with_a_gradient_penalty(agent, values):
    (slope,) = torch.autograd.grad(values.square().sum(), values, create_graph=True)
    return slope.square()


HARMLESS = {
    "locals": with_local_state,
    "caches": with_caches(),
    "libraries": with_libraries,
    "penalty": with_a_gradient_penalty,
    "steady function": lambda a, v: ScaleGradient.apply(v, 0.5),
    "data in place": lambda a, v: v * a.total.data.add_(1).clone(),
}


@pytest.mark.parametrize("term", HARMLESS.values(), ids=HARMLESS)
def test_harmless_python_stays_on_the_fast_engine(term):
    assert same_run(cls=with_term(term, start_a_total)).engine.name == "compiled"


def test_an_unchanged_subclass_is_not_recorded_in_every_iteration(monkeypatch):
    counts, record = [], Recording.record

    def counted(*arguments, **options):
        counts[-1] += 1
        return record(*arguments, **options)

    monkeypatch.setattr(Recording, "record", counted)
    for steps in 64, 160:
        counts.append(0)
        trained(FAST, f"ppo.total_steps={steps}", cls=with_term(unchanged))
    assert counts[0] == counts[1]
