"""Telling what training has changed in a saved value from what was only set up.

A copy of an option, or a path inside the run's folder, should follow the config and the folder
that the run is resumed with. So a checkpoint notes which parts of each value are as they began.
"""

from typing import Any

from ppo.records.serialization import kind_of, same_plain

# True for a value that is as it began; for a dict, the same for those of its entries that are
# wholly or partly so; otherwise False.
Unchanged = bool | dict[Any, "Unchanged"]

_WHOLE = ("generator", "array", "scalar")  # half of one and half of another would mean nothing
_SETUP = ("constant", "path")


def unchanged_parts(saved: Any, initial: Any) -> Unchanged:
    """Compare the saved form of a value with the one that it had when training began."""
    if same_plain(saved, initial):
        return True
    if not _comparable(saved, initial):
        return False
    shared = (key for key in initial if key in saved)
    parts = {key: unchanged_parts(saved[key], initial[key]) for key in shared}
    return {key: part for key, part in parts.items() if part}


def merge(saved: Any, unchanged: Unchanged, fresh: Any, overridden: bool) -> Any:
    """Return `saved`, with unchanged parts taken from `fresh`, the form that was just set up.

    That applies to all of them if the settings were `overridden`, and otherwise only to paths,
    classes and functions.
    """
    if unchanged is True and (overridden or kind_of(saved) in _SETUP):
        return fresh
    if not unchanged:
        return saved
    if _comparable(saved, fresh):
        merged = dict(saved)
        for key in fresh.keys() & saved.keys():
            part = True if unchanged is True else unchanged.get(key, False)
            merged[key] = merge(saved[key], part, fresh[key], overridden)
        return merged
    is_sequence = isinstance(saved, list | tuple) and type(saved) is type(fresh)
    if unchanged is True and is_sequence and len(saved) == len(fresh):
        pairs = zip(saved, fresh, strict=True)
        return type(saved)(merge(old, True, new, overridden) for old, new in pairs)
    return saved


def _comparable(first: Any, second: Any) -> bool:
    """Return whether two saved forms are dicts whose entries can be compared one by one."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return False
    return kind_of(first) == kind_of(second) and kind_of(first) not in _WHOLE
