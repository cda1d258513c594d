"""A stand-in for the compiler, and comparing a run on it with an eager one."""

from dataclasses import replace

import torch

from ppo.engines.table import ENGINES
from tests.harness import column, same_weights, trained

FAST = "run.engine=compiled"
AUTO = "run.engine=auto"


def build_with(monkeypatch, build):
    """Make the compiled engine use `build`, and `auto` choose it for the minibatch step."""
    kind = replace(ENGINES["compiled"], build=build, obstacle=lambda workload: None)
    monkeypatch.setitem(ENGINES, "compiled", kind)
    monkeypatch.setitem(ENGINES, "fused", replace(ENGINES["fused"], auto_on=None))
    monkeypatch.setattr("ppo.assembly.engine_choices.STEPS_WORTH_COMPILING", 1)


def replay_recordings(monkeypatch):
    """Make the compiled engine run its recordings as they are. Returns the list of those built."""
    built = []

    def replay(graph, inputs):
        built.append(graph)
        return torch.no_grad()(lambda: graph(*inputs))

    build_with(monkeypatch, replay)
    return built


def assert_same_run(fast, eager):
    assert same_weights(fast.policy.state_dict(), eager.policy.state_dict())
    for name in "loss_total", "update_epochs", "update_clip_fraction":
        assert column(fast.run_dir, name) == column(eager.run_dir, name)


def same_run(*overrides, engine=FAST, **arguments):
    """Train on a fast engine and on the eager one; they must end alike, bit for bit."""
    fast = trained(*overrides, engine, **arguments)
    assert_same_run(fast, trained(*overrides, "run.engine=eager", **arguments))
    return fast
