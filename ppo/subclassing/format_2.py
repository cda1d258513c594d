"""Restoring a subclass from a checkpoint of format 2.

That format holds no constructor arguments, no callable objects, and of a module only its
`state_dict`. What may be missing for that reason is named.
"""

from collections.abc import Collection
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
    return [f"self.{name}" for name in doubtful] + _module_state_in_doubt(slots)


def _module_state_in_doubt(slots: Slots) -> list[str]:
    """Describe the state of modules that the user's code can change while it trains."""
    classes = [type(owner) for owner in slots.owners.values() if not is_from_library(type(owner))]
    changed: set[str] = set()
    switches = False
    for method in methods_of(user_bases([type(slots.owners[""]), *classes])):
        if method.__name__ not in _SET_UP:
            changed |= attributes_changed(method.__code__)
            switches = switches or bool(_MODE_SWITCHES & names_read(method.__code__))
    doubtful = []
    for name in slots.values:
        owner, _, attribute = name.rpartition(".")
        if owner and attribute in changed - {"requires_grad", "grad"}:
            doubtful.append(f"self.{name}")
    if switches or "requires_grad" in changed:
        doubtful.append("which modules were frozen or in eval mode")
    return doubtful
