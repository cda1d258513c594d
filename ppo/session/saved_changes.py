"""Saving what `training_envs` has done to the envs, and doing it again after a resume."""

import pickle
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
            {"request": self._saved(change), "clock": change.clock, "stage": change.stage}
            for change in log.changes
        ]
        return {"env_changes": {"changes": changes, "clock": log.clock}}

    def repeat_setup(self, state: Entries) -> None:
        """Make the changes that a script made before `train`, and that this one has not made."""
        entries, _ = self._match(state)
        for entry in entries:
            if entry["stage"] == "setup" and (request := self._rebuilt(entry)) is not None:
                self._envs.repeat(request)

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        entries, unmatched = self._match(state)
        changes, reasons = [], []
        for entry in entries:
            if (request := self._rebuilt(entry)) is None:
                call = "training_envs.{method}({name!r})".format(**entry["request"])
                reasons.append(f"{call} was given a value that a checkpoint cannot hold")
            else:
                changes.append(Change(request, 0, entry["clock"], entry["stage"]))
        new_values = [change for change in unmatched if change.request.method == "set_attr"]
        self._envs.restore(changes, state["env_changes"]["clock"], new_values)
        return reasons

    def _match(self, state: Entries) -> tuple[list[Entries], list[Change]]:
        """Pair the changes made so far with the same ones of the run's own start.

        Returns the saved entries that are left over, and the changes that are.
        """
        entries, unmatched = list(state["env_changes"]["changes"]), []
        for change in self._envs.log.changes:
            for place, entry in enumerate(entries):
                if entry["stage"] != "training" and same_plain(
                    entry["request"], self._saved(change)
                ):
                    del entries[place]
                    break
            else:
                unmatched.append(change)
        return entries, unmatched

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

    def _rebuilt(self, entry: Entries) -> Request | None:
        """Return a saved entry's request, or None if its values cannot be rebuilt."""
        saved = entry["request"]
        if saved["values"] is None:
            return None
        try:
            values = ObjectRestorer(self._names).restore(saved["values"])
        except NotRebuildable:
            return None
        return Request(saved["method"], saved["name"], cloudpickle.dumps(values), saved["envs"])
