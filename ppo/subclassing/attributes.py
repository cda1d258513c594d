"""Saving and restoring what a subclass keeps in ordinary Python, and naming what was lost."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ppo.errors import warn
from ppo.optim.gradient_step import parameters_in
from ppo.records.serialization import kind_of, same_plain
from ppo.subclassing.bytecode import attributes_iterated, methods_of, user_bases
from ppo.subclassing.changes import merge, unchanged_parts
from ppo.subclassing.constructor import own_parameters, save_arguments
from ppo.subclassing.discovery import Learnable, parameters_of
from ppo.subclassing.format_2 import restore_format_2
from ppo.subclassing.namespace import HOOKS, Namespace
from ppo.subclassing.outside import fingerprints, outside_values
from ppo.subclassing.reflection import Names, is_from_library
from ppo.subclassing.restoring import ObjectRestorer
from ppo.subclassing.saving import ObjectSaver
from ppo.subclassing.slots import Slots, read_slots, rearranged


@dataclass
class _SavedSlots:
    slots: Slots
    saved: dict[str, Any]
    problems: dict[str, str]  # why a slot has no saved form
    found: list[tuple[str, Any]]  # the modules, parameters and optimizers that were met
    classes: set[type]  # of all objects that were met


class AgentAttributes:
    """Saves and restores a subclass's attributes, and the plain attributes of its modules.

    It looks at them three times before training: when the constructor has returned, when `train`
    is called, and after `on_train_start`. That tells what the config decided, what the user's
    script set, and what training has changed.
    """

    def __init__(
        self, namespace: Namespace, network: nn.Module, arguments: Mapping[str, Any]
    ) -> None:
        self._namespace, self._network = namespace, network
        self._names = Names(namespace.home)
        kept = {name: value for name, value in arguments.items() if namespace.is_saved(name)}
        self._argument_names, self._arguments = set(arguments), save_arguments(kept, self._names)
        self._constructed: dict[str, Any] | None = None
        self._constructed_names: set[str] = set()
        self._from_script: set[str] = set()
        self._added_by_script: set[str] = set()  # also those that cannot be saved
        self._observers: set[str] = set()  # hooks that a script or a sweep has set, to watch a run
        self._initial: dict[str, Any] = {}
        self._initial_names: set[str] = set()
        self._initial_outside: dict[str, str] = {}
        self._initial_owners: dict[str, Any] = {}
        self._warned_of: set[str] = set()

    @property
    def names(self) -> Names:
        """The names under which the user's classes and functions are saved."""
        return self._names

    @property
    def set_by_script(self) -> set[str]:
        """The attributes that a script has set between the constructor and `train`, less hooks."""
        names = (self._from_script | self._added_by_script) - set(HOOKS)
        return {name for name in names if not _is_kept_by_ppo(name)}

    def note_constructed(self) -> None:
        """Remember the attributes as the constructor has left them."""
        self._constructed = self._snapshot().saved
        self._constructed_names = set(self._namespace.attributes())

    def note_script(self) -> None:
        """Find the attributes that the user's script has set between the constructor and now."""
        before, self._constructed = self._constructed, None
        attributes = self._namespace.attributes()
        for name in set(HOOKS) - self._constructed_names:
            if isinstance(attributes.get(name), FunctionType | MethodType):
                self._observers.add(name)
        if before is not None:
            self._added_by_script = attributes.keys() - self._constructed_names
            now = self._snapshot().saved
            self._from_script = {name for name in now if not _same_entry(name, now, before)}

    def note_start(self) -> None:
        """Remember the attributes as training finds them."""
        snapshot = self._snapshot()
        self._initial, self._initial_names = snapshot.saved, set(snapshot.slots.values)
        self._initial_outside = self._fingerprints(snapshot)
        self._initial_owners = snapshot.slots.owners

    def state_dict(self, adopted: set[Tensor]) -> dict[str, Any]:
        """Return the saved form. `adopted` are the parameters that PPO's optimizer was offered."""
        now = self._snapshot()
        self._warn_of_unoptimized(now, adopted)
        unchanged = {
            name: unchanged_parts(saved, self._initial[name])
            for name, saved in now.saved.items()
            if name in self._initial
        }
        skipped = self._settings_to_skip(now, unchanged)
        outside = {
            name: digest
            for name, digest in self._fingerprints(now).items()
            if digest != self._initial_outside.get(name, digest)
        }
        return {
            "saved": {name: saved for name, saved in now.saved.items() if name not in skipped},
            "unsaved": {name: why for name, why in now.problems.items() if name not in skipped},
            "unchanged": {name: parts for name, parts in unchanged.items() if name not in skipped},
            "deleted": sorted(self._initial_names - now.slots.values.keys()),
            "from_script": sorted(self._from_script),
            "arguments": self._arguments,
            "outside": outside,
            "rearranged": rearranged(self._initial_owners, now.slots.owners),
            "is_format_2": False,
        }

    def load_state_dict(self, state: dict[str, Any], same_config: bool) -> list[str]:
        """Restore the attributes, and return a sentence on each thing that did not come back.

        Under another config or other arguments, what training has not changed stays as it has just
        been set up. So a copy of an option follows its override.
        """
        fresh, is_saved = self._snapshot(), self._namespace.is_saved
        unsaved = [f"self.{n} ({why})" for n, why in state["unsaved"].items() if is_saved(n)]
        reasons = []
        if unsaved:
            reasons.append(
                f"{', '.join(unsaved)} cannot be saved, which matters if it holds state "
                "(if it holds none, list it in the class's unsaved=[...])"
            )
        if state["is_format_2"]:
            return reasons + self._load_format_2(state, fresh, same_config)

        overridden = not same_config or self._arguments_differ(state["arguments"])
        wanted = {}
        for name, saved in state["saved"].items():
            if is_saved(name) and fresh.slots.has_owner(name):
                wanted[name] = saved
                if name in fresh.saved and name in state["unchanged"]:
                    take_all = self._keeps_new_value(name, state["from_script"], overridden)
                    wanted[name] = merge(
                        saved, state["unchanged"][name], fresh.saved[name], take_all
                    )
        for name in filter(is_saved, state["deleted"]):
            fresh.slots.delete(name)
        device = next(self._network.parameters()).device
        fresh.slots.restore(wanted, ObjectRestorer(self._names, fresh.slots.known, device))
        self._from_script |= set(state["from_script"])

        # Saving them again shows whether they are all as they were.
        after = self._snapshot()
        if lost := [
            f"self.{name}" for name in wanted if not _same_entry(name, wanted, after.saved)
        ]:
            reasons.append(
                f"{', '.join(lost)} could not be rebuilt as it was. Create it in __init__ or "
                "on_train_start, or give it state_dict() and load_state_dict()"
            )
        for name in wanted.keys() & after.saved.keys():
            if state["unchanged"].get(name) is True:
                self._initial[name] = after.saved[name]
        if state["rearranged"]:
            reasons.append(
                f"training had put something else at self.{state['rearranged'][0]}. Keep layers "
                "and nested modules in their places, and choose among several by an index"
            )
        reasons += self._reordered_sets(wanted, after)
        return reasons + self._lost_arguments(state["arguments"]) + self._lost_outside(state, after)

    def _keeps_new_value(
        self, name: str, set_by_earlier_script: list[str], overridden: bool
    ) -> bool:
        """Return whether what training never changed in a slot stays as it has just been set up."""
        if name in self._from_script:
            return True  # this script has set it on purpose
        if name in set_by_earlier_script:
            return False  # no config decided it, so no new config does
        return overridden

    def _reordered_sets(self, wanted: dict[str, Any], after: _SavedSlots) -> list[str]:
        """Name the sets that came back in another order, if the user's code goes through them."""
        methods = methods_of(user_bases([type(self._namespace.owner)]))
        iterated = {name for method in methods for name in attributes_iterated(method.__code__)}
        return [
            f"the set self.{name} has another order now. Sort it before you go through it"
            for name in sorted(iterated & wanted.keys() & after.saved.keys())
            if kind_of(wanted[name]) == "set" and repr(wanted[name]) != repr(after.saved[name])
        ]

    def _settings_to_skip(self, now: _SavedSlots, unchanged: Mapping[str, Any]) -> set[str]:
        """Return the modules' settings that need no saving, since the constructor makes them."""
        skipped = set()
        for name in (now.slots.settings & self._initial_names) - self._from_script:
            if name in now.problems:
                if name.rpartition(".")[2].startswith("_") or _is_torchs_wrapper(now, name):
                    skipped.add(name)  # torch's own bookkeeping
            # A value that others refer to must be saved for those references to be restored.
            elif unchanged.get(name) is True and kind_of(now.saved[name]) != "shared":
                skipped.add(name)
        return skipped

    def _load_format_2(
        self, state: dict[str, Any], fresh: _SavedSlots, same_config: bool
    ) -> list[str]:
        saved = {n: value for n, value in state["saved"].items() if self._namespace.is_saved(n)}
        unchanged = [] if same_config else state["unchanged"]
        lost = own_parameters(type(self._namespace.owner)) - self._argument_names
        doubtful = restore_format_2(saved, unchanged, fresh.slots, fresh.saved, lost)
        if not doubtful:
            return []
        return [f"a checkpoint of format 2 does not hold {', '.join(doubtful)}"]

    def _snapshot(self) -> _SavedSlots:
        slots = read_slots(self._namespace, self._network, self._observers)
        saver = ObjectSaver(self._names, slots.known, self._namespace.is_saved)
        saved, problems = saver.save_all(slots.values)
        return _SavedSlots(slots, saved, problems, saver.found, saver.classes)

    def _outside(self, snapshot: _SavedSlots) -> dict[str, Any]:
        """Return the globals and class attributes that the user's classes read."""
        met = snapshot.classes | {type(owner) for owner in snapshot.slots.owners.values()}
        home = self._namespace.home
        users = sorted(
            (kind for kind in met if not is_from_library(kind.__module__, home)),
            key=self._names.name,
        )
        values = outside_values([*users, type(self._namespace.owner)], home)
        values |= self._namespace.framework_settings()
        is_saved = self._namespace.is_saved
        return {name: value for name, value in values.items() if is_saved(name.rpartition(".")[2])}

    def _fingerprints(self, snapshot: _SavedSlots) -> dict[str, str]:
        return fingerprints(self._outside(snapshot), self._names, snapshot.slots.known)

    def _arguments_differ(self, before: dict[str, Any]) -> bool:
        now = self._arguments["saved"]
        return not all(
            _same_entry(name, now, before["saved"]) or name in before["unsaved"] for name in now
        )

    def _lost_arguments(self, before: dict[str, Any]) -> list[str]:
        names = filter(self._namespace.is_saved, [*before["saved"], *before["unsaved"]])
        lost = [name for name in names if name not in self._argument_names]
        return [f"the argument {name} cannot be saved. Pass it to resume() again" for name in lost]

    def _lost_outside(self, state: dict[str, Any], after: _SavedSlots) -> list[str]:
        now = self._fingerprints(after)
        lost = [
            name for name, digest in state["outside"].items() if now.get(name, digest) != digest
        ]
        if not lost:
            return []
        return [
            f"training had changed {', '.join(lost)}, which is not saved. Keep such state in an "
            "attribute of your own"
        ]

    def _warn_of_unoptimized(self, now: _SavedSlots, adopted: set[Tensor]) -> None:
        """Warn of weights that need gradients and that no optimizer was ever offered."""
        stepped = adopted.union(
            *(parameters_in(v) for _, v in now.found if isinstance(v, Optimizer))
        )
        direct = set(self._namespace.current_parts().values())  # a late one of these is an error
        held = [
            (f"self.{name}", value)
            for name, value in now.found
            if not name.startswith("network.") and value not in direct
        ]
        held += [(name, value) for name, value in self._outside(now).items() if "." in name]
        for name, part in held:
            if name in self._warned_of or not isinstance(part, Learnable):
                continue
            if any(p.requires_grad and p not in stepped for p in parameters_of(part)):
                self._warned_of.add(name)
                warn(
                    f"{name} holds weights that no optimizer has, so they do not learn. "
                    "Create them in __init__ or on_train_start, in an attribute, a list or a dict. "
                    "If they are not meant to learn, call requires_grad_(False) on them."
                )


def _same_entry(name: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return name in first and name in second and same_plain(first[name], second[name])


def _is_kept_by_ppo(name: str) -> bool:
    """Return whether ppo may change a slot before training, as it loads or fills a cache."""
    is_private = name.rpartition(".")[2].startswith("_")
    return name.startswith("policy.") or (name.startswith("network.") and is_private)


def _is_torchs_wrapper(now: _SavedSlots, name: str) -> bool:
    """Return whether a slot belongs to a module such as the one that torch.compile returns."""
    owner = now.slots.owners[name.rpartition(".")[0]]
    return not type(owner).__module__.startswith(("torch.nn.", "ppo."))
