from typing import get_args

import pytest
import torch

from ppo import ConfigError
from ppo.config.keys import RunConfig
from ppo.engines.choice import choose_engine
from ppo.engines.kind import EngineKind
from ppo.engines.loop import RowLoop
from ppo.engines.table import ENGINES
from tests.harness import make_agent


def test_the_config_offers_exactly_the_engines_of_the_table():
    assert set(get_args(RunConfig.model_fields["engine"].annotation)) == {"auto", *ENGINES}


def test_a_new_row_is_chosen_built_and_has_its_reused_outputs_copied(monkeypatch):
    def build(graph, inputs):
        (output,) = graph(*inputs)
        return lambda: [output.copy_(graph(*inputs)[0])]

    kind = EngineKind(build, reuses_outputs=True, auto_on="cpu", benefit="{calls} calls")
    monkeypatch.setitem(ENGINES, "new", kind)
    choice = choose_engine("auto", torch.device("cpu"), "float32", calls=3, work=1)
    loop = RowLoop("sum", lambda row: {"sum": row.sum()}, choice, can_change=False)
    rows = torch.arange(6.0).view(3, 2)
    loop.start(rows[0])
    for row in rows:
        loop.run(row)
    assert (loop.name, loop.reason) == ("new", "3 calls")
    assert loop.take_results()["sum"].tolist() == [1, 5, 9]


def test_several_gpus_get_graphs():
    arguments = {"calls": 1000, "work": 1, "ranks": 2}
    assert choose_engine("auto", torch.device("cuda"), "float32", **arguments).name == "graph"


@pytest.mark.parametrize(
    ("device", "calls", "work", "name", "why"),
    [
        ("cpu", 500, 10**6, "eager", "too few"),
        ("cpu", 1_000, 10**6, "fused", "repay building"),
        ("cpu", 200, 5 * 10**7, "fused", "repay building"),
        ("cpu", 100_000, 10**6, "fused", "repay building"),
        ("cpu", 100_000, 10**9, "eager", "arithmetic"),
        ("cuda", 10, 10**6, "eager", "too few"),
        ("cuda", 1_000, 10**9, "graph", "one launch"),
    ],
)
def test_auto_picks_by_device_model_and_run_length(device, calls, work, name, why, monkeypatch):
    monkeypatch.setenv("CXX", "sh")
    monkeypatch.setenv("CC", "sh")
    sizes = {"calls": calls, "work": work, "samples": 256}
    choice = choose_engine("auto", torch.device(device), "float32", **sizes)
    assert choice.name == name
    assert why in choice.reason


@pytest.mark.parametrize(("precision", "ranks"), [("bfloat16", 1), ("float32", 2)])
def test_auto_compiles_what_cannot_be_fused(precision, ranks, monkeypatch):
    monkeypatch.setenv("CXX", "sh")
    sizes = {"calls": 100_000, "work": 1, "ranks": ranks}
    assert choose_engine("auto", torch.device("cpu"), precision, **sizes).name == "compiled"
    with pytest.raises(ConfigError, match=r"bfloat16|between ranks"):
        choose_engine("fused", torch.device("cpu"), precision, **sizes)


def test_engines_that_this_machine_cannot_offer(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CC", "nor-this-one")
    agent = make_agent("ppo.total_steps=1e7")
    agent.prepare()
    assert agent.engine.reason == "there is no C compiler (nor-this-one)"
    with pytest.raises(ConfigError, match=r"run\.engine: there is no C compiler"):
        make_agent("run.engine=fused")
    with pytest.raises(ConfigError, match=r"run\.engine: there is no C\+\+ compiler"):
        make_agent("run.engine=compiled")
    with pytest.raises(ConfigError, match=r"run\.engine: a CUDA graph needs a GPU"):
        make_agent("run.engine=graph")
