"""Saving what `training_envs` has done to the envs, and doing it again after a resume."""

import pickle
from dataclasses import replace
from weakref import WeakKeyDictionary

import cloudpickle

from ppo.envs.access.changes import Change
from ppo.envs.access.requests import Request
from ppo.envs.access.training_envs import TrainingEnvs
from ppo.records.serialization import NotRebuildable, same_plain
from ppo.session.saved_part import Entries, Resumption, SavedPart
from ppo.subclassing.reflection import Names
from ppo.subclassing.restoring import ObjectRestorer
from ppo.subclassing.saving import ObjectSaver


class SavedEnvChanges(SavedPart):
    """The log of changes. It is restored before the episodes, whose replay needs it.

    A resumed agent repeats its start, with whatever that does to the envs. What the run did later
    goes over that, unless this start sets a value that the run's own did not.
    """

    per_rank = True

    def __init__(self, envs: TrainingEnvs, names: Names) -> None:
        self._envs, self._names = envs, names
        self._saved_requests: WeakKeyDictionary[Change, Entries] = WeakKeyDictionary()

    def save(self, mid_iteration: bool) -> Entries:
        log = self._envs.log
        changes = [
            {"request": self._saved(change), "clock": change.clock, "opening": change.is_opening}
            for change in log.changes
        ]
        return {"env_changes": {"changes": changes, "clock": log.clock}}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        entries, new_values = list(state["env_changes"]["changes"]), []
        for change in self._envs.log.changes:
            if (twin := self._find_twin(change, entries)) is not None:
                del entries[twin]
            elif change.request.method == "set_attr":
                new_values.append(change)
        changes, reasons = [], []
        for entry in entries:
            saved = entry["request"]
            request = Request(saved["method"], saved["name"], b"", saved["envs"])
            try:
                request = replace(request, pickled=self._pickled(saved["values"]))
            except NotRebuildable:
                reasons.append(f"{request} was given a value that a checkpoint cannot hold")
            else:
                changes.append(Change(request, 0, entry["clock"], entry["opening"]))
        self._envs.restore(changes, state["env_changes"]["clock"], new_values)
        return reasons

    def _find_twin(self, change: Change, entries: list[Entries]) -> int | None:
        """Return the place of the same change among those with which the run began."""
        for place, entry in enumerate(entries):
            if entry["opening"] and same_plain(entry["request"], self._saved(change)):
                return place
        return None

    def _saved(self, change: Change) -> Entries:
        """Return a change's request as plain data. Values that have no such form are None."""
        if change not in self._saved_requests:
            request = change.request
            values = {"values": pickle.loads(request.pickled)}
            saved, problems = ObjectSaver(self._names).save_all(values)
            self._saved_requests[change] = {
                "method": request.method,
                "name": request.name,
                "envs": request.envs,
                "values": None if problems else saved["values"],
            }
        return self._saved_requests[change]

    def _pickled(self, values: object) -> bytes:
        if values is None:
            raise NotRebuildable
        pickled: bytes = cloudpickle.dumps(ObjectRestorer(self._names).restore(values))
        return pickled
