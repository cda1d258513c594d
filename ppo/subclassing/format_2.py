"""Restoring a subclass from a checkpoint of format 2.

That format holds no constructor arguments, no callable objects, and of a module only its
`state_dict`. What may be missing for that reason is named.
"""

from collections.abc import Collection
from types import FunctionType
from typing import Any

from ppo.records.serialization import Restorer, kind_of, same_plain
from ppo.subclassing.bytecode import attributes_changed, methods_of, names_read, user_bases
from ppo.subclassing.reflection import is_from_library
from ppo.subclassing.slots import Slots

_SET_UP = ("__init__", "on_train_start")  # a resume runs these again
_MODE_SWITCHES = {"requires_grad_", "eval"}


def restore_format_2(
    saved: dict[str, Any],
    unchanged: Collection[str],
    slots: Slots,
    fresh: dict[str, Any],
    lost_arguments: Collection[str],
) -> list[str]:
    """Restore the `saved` attributes, and return descriptions of what may not be as it was.

    The `unchanged` ones follow an overridden config. `fresh` is the saved form of `slots`, and
    `lost_arguments` names the constructor's arguments that have their defaults now.
    """
    wanted, doubtful = {}, []
    for name, value in saved.items():
        if name not in unchanged or name not in slots.values or name.lstrip("_") in lost_arguments:
            wanted[name] = value
        elif lost_arguments and kind_of(value) is None and not same_plain(value, fresh.get(name)):
            doubtful.append(name)  # either the config or a lost argument has changed it
    doubtful += slots.restore(wanted, Restorer())
    for name, value in fresh.items():
        if kind_of(value) == "object" and callable(slots.values[name]) and name not in saved:
            doubtful.append(name)
    return [f"self.{name}" for name in doubtful] + _changed_but_unsaved(slots, saved)


def _changed_but_unsaved(slots: Slots, saved: Collection[str]) -> list[str]:
    """Describe the unsaved state that the user's code can change while it trains."""
    home = type(slots.owners[""]).__module__
    classes = [
        type(owner)
        for owner in slots.owners.values()
        if not is_from_library(type(owner).__module__, home)
    ]
    changed: set[str] = set()
    switches = False
    for method in _run_in_training(methods_of(user_bases([type(slots.owners[""]), *classes]))):
        changed |= attributes_changed(method.__code__)
        switches = switches or bool(_MODE_SWITCHES & names_read(method.__code__))
    doubtful = []
    for name in slots.values:
        attribute = name.rpartition(".")[2]
        if name not in saved and attribute in changed - {"requires_grad", "grad"}:
            doubtful.append(f"self.{name}")
    if switches or "requires_grad" in changed:
        doubtful.append("which modules were frozen or in eval mode")
    return doubtful


def _run_in_training(methods: list[FunctionType]) -> list[FunctionType]:
    """Leave out the methods that set an agent up, and the helpers that only they call."""
    called_in_set_up: set[str] = set(_SET_UP)
    called_elsewhere: set[str] = set()
    for method in methods:
        called = called_in_set_up if method.__name__ in _SET_UP else called_elsewhere
        called.update(names_read(method.__code__))
    only_in_set_up = called_in_set_up - called_elsewhere
    return [method for method in methods if method.__name__ not in only_in_set_up]
