"""The seams of a session work with parts that know nothing of an agent."""

from pathlib import Path

import pytest

from ppo.records import logbook
from ppo.records.sinks.sink import Sink
from ppo.session.checkpointer import Checkpointer
from ppo.session.saved_parts import SavedPart
from ppo.system.ranks import OneProcess
from tests.crashes import resumes_exactly
from tests.harness import make_agent


class Note(SavedPart):
    def __init__(self, name, value, per_rank=False):
        self.name, self.value, self.per_rank = name, value, per_rank

    def save(self, mid_iteration):
        return {self.name: self.value}

    def restore(self, state, resumption):
        self.value = state[self.name]
        return [] if resumption.same_ranks else ["other ranks"]


class TwoRanks(OneProcess):
    size = 2

    def __init__(self, rank, other):
        self.rank, self._other = rank, other

    def gather(self, value):
        return [value, self._other] if self.rank == 0 else [self._other, value]


@pytest.mark.parametrize(
    ("ranks", "mine", "reasons"),
    [
        (TwoRanks(0, []), "first", []),
        (TwoRanks(1, ["lost on rank 0"]), "second", ["lost on rank 0"]),
        (OneProcess(), "first", ["other ranks"]),
    ],
)
def test_each_rank_gets_its_own_state_and_everyones_reasons(ranks, mine, reasons):
    policy = make_agent().policy
    parts = [Note("ours", "shared"), Note("mine", "first", per_rank=True)]
    saver = Checkpointer(policy, parts, TwoRanks(0, {"mine": "second"}))
    checkpoint = saver.checkpoint(saver.training_state() | {"steps": 0})

    fresh = [Note("ours", None), Note("mine", None, per_rank=True)]
    config = policy.config
    assert Checkpointer(policy, fresh, ranks).restore(checkpoint, config, config) == reasons
    assert [part.value for part in fresh] == ["shared", mine]


class Lines(Sink):
    def __init__(self, start):
        self._path = start.folder / "steps.txt"
        self._steps = self._path.read_text().split()[: start.saved["lines"]] if start.saved else []

    def scalars(self, metrics, moment):
        self._steps.append("test" if moment.iteration is None else str(moment.step))
        self._path.write_text(" ".join(self._steps))

    def sync(self):
        return {"lines": len(self._steps)}


def test_a_new_sink_is_one_row_and_resumes_without_repeating_itself(monkeypatch):
    monkeypatch.setattr(logbook, "SINKS", [*logbook.SINKS, Lines])
    resumes_exactly()
    assert Path("run/steps.txt").read_text() == "0 32 64 96 128 160 192 test"
