"""The record of what has been done to the envs, from which a new env is brought up to date."""

import math
from dataclasses import dataclass, field
from typing import Literal

from ppo.envs.access.requests import Request

MOST_CHANGES, _MOST_BYTES = 1000, 2**24
NOT_REPEATED = "An earlier change of the envs could not be repeated."
# When a change is made: before `train` is called, in `on_train_start`, or later.
Stage = Literal["setup", "start", "training"]


@dataclass(frozen=True, eq=False)
class Change:
    """A request that changed some envs."""

    request: Request
    number: int  # it rises from change to change, from 1
    clock: int  # the log's, when it was made
    stage: Stage


@dataclass
class ChangeLog:
    """Keeps the changes in order. Past its limits, it forgets some that a later one supersedes.

    The times tell a replay where in an episode each change belongs.
    """

    changes: list[Change] = field(default_factory=list)
    clock: int = 0  # the number of times that all envs were stepped or reset
    forgotten_calls: set[str] = field(default_factory=set)  # the methods, by name
    _bytes: int = 0
    _count_limit: int = MOST_CHANGES
    _byte_limit: int = _MOST_BYTES

    @property
    def latest(self) -> int:
        """The number of the latest change; 0 without any."""
        return self.changes[-1].number if self.changes else 0

    def add(self, change: Change) -> None:
        self.changes.append(change)
        self._bytes += len(change.request.pickled)
        if len(self.changes) > self._count_limit or self._bytes > self._byte_limit:
            self._forget_superseded()

    def pending(self, env: int | None, after: int, until: float = math.inf) -> list[Change]:
        """Return the changes of one env or of all, after the number `after`, up to a time.

        A value is left out if it was set again before any method could read it.
        """
        due: list[Change] = []
        set_later: set[tuple[object, ...]] = set()
        for change in reversed(self.changes):
            request = change.request
            if change.number <= after:
                break
            if change.clock > until or not (env is None or request.is_for(env)):
                continue
            if request.method == "call":
                set_later.clear()
            elif _subject(request) in set_later:
                continue
            else:
                set_later.add(_subject(request))
            due.append(change)
        return due[::-1]

    def _forget_superseded(self) -> None:
        """Go down to half the limits: forget the oldest values first, and then the oldest calls."""
        newest = {_subject(change.request): change for change in self.changes}
        superseded = [
            change
            for change in self.changes
            if change.stage == "training" and newest[_subject(change.request)] is not change
        ]
        forgotten: set[Change] = set()
        for change in sorted(superseded, key=lambda change: change.request.method == "call"):
            count = len(self.changes) - len(forgotten)
            if count <= MOST_CHANGES // 2 and self._bytes <= _MOST_BYTES // 2:
                break
            forgotten.add(change)
            self._bytes -= len(change.request.pickled)
            if change.request.method == "call":
                self.forgotten_calls.add(change.request.name)
        self.changes = [change for change in self.changes if change not in forgotten]
        # What cannot be forgotten raises the limits, or this would run at every change.
        self._count_limit = max(MOST_CHANGES, 2 * len(self.changes))
        self._byte_limit = max(_MOST_BYTES, 2 * self._bytes)


def _subject(request: Request) -> tuple[object, ...]:
    return request.method, request.name, request.envs
