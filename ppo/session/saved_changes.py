"""Saving what `training_envs` has done to the envs, and doing it again after a resume."""

import pickle
from weakref import WeakKeyDictionary

import cloudpickle

from ppo.config.keys import Config
from ppo.envs.access.changes import Change
from ppo.envs.access.requests import Request
from ppo.envs.access.training_envs import TrainingEnvs
from ppo.errors import warn
from ppo.records.serialization import NotRebuildable, same_plain
from ppo.session.saved_part import Entries, Resumption, SavedPart
from ppo.subclassing.reflection import Names
from ppo.subclassing.restoring import ObjectRestorer
from ppo.subclassing.saving import ObjectSaver


class SavedEnvChanges(SavedPart):
    """The log of changes. It is restored before the episodes, whose replay needs it.

    A resumed agent runs its constructor and `on_train_start` again, and its script may be the same
    too. A change that they repeat is counted once, and later ones follow it. A value that they set
    for the first time is meant as news, and is set last.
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

    def repeat_setup(self, state: Entries, before: Config, config: Config) -> None:
        """Make the changes that a script made before `train`, and that this one has not made."""
        entries, unmatched = self._match(_still_wanted(state, before, config))
        self._warn_of_outdated_values(entries, unmatched)
        for entry in entries:
            if entry["stage"] == "setup" and (request := self._rebuilt(entry)) is not None:
                self._envs.repeat(request)

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        entries, unmatched = self._match(_still_wanted(state, resumption.before, resumption.config))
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

    def _match(self, saved: list[Entries]) -> tuple[list[Entries], list[Change]]:
        """Pair the changes made so far with the same ones of the run's own start.

        Returns the saved entries that are left over, and the changes that are.
        """
        entries, unmatched = list(saved), []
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

    def _warn_of_outdated_values(self, later: list[Entries], unmatched: list[Change]) -> None:
        """Warn where a script has set a value after `resume`, and a saved one will replace it."""
        if (latest := self._envs.latest_at_resume) is None:
            return
        names = {entry["request"]["name"] for entry in later if entry["stage"] == "training"}
        for change in self._envs.log.changes:
            if change.number > latest and change not in unmatched and change.request.name in names:
                warn(
                    f"{change.request} repeats how the run began, so what the run did later goes "
                    "over it. To change the envs anew, call train(steps=0) first."
                )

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


def _still_wanted(state: Entries, before: Config, config: Config) -> list[Entries]:
    """Return the saved changes, less the values of a removed schedule or an overridden argument."""
    overridden = before.env.schedules.keys() - config.env.schedules.keys()
    for name, value in config.env.kwargs.items():
        if name not in before.env.kwargs or repr(value) != repr(before.env.kwargs[name]):
            overridden.add(name)
    entries = state["env_changes"]["changes"]
    return [entry for entry in entries if entry["request"]["name"] not in overridden]
