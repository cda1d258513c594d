"""Telling what training has changed in a saved value from what was only set up.

A copy of an option, or a path inside the run's folder, should follow the config and the folder
that the run is resumed with. So a checkpoint notes which parts of each value are as they began.
"""

from collections.abc import Iterable
from typing import Any

from ppo.records.serialization import ON_GPU, kind_of, same_plain

# True for a value that is as it began; for a dict or tuple, the same for those of its entries
# that are wholly or partly so; otherwise False.
Unchanged = bool | dict[Any, "Unchanged"]

_WHOLE = ("generator", "array", "scalar", ON_GPU)  # half of one and half of another is nothing
_SETUP = ("constant", "path")


def unchanged_parts(saved: Any, initial: Any) -> Unchanged:
    """Compare the saved form of a value with the one that it had when training began."""
    if same_plain(saved, initial):
        return True
    if _are_equally_long_tuples(saved, initial):
        shared: Iterable[Any] = range(len(saved))
    elif _comparable(saved, initial):
        shared = (key for key in initial if key in saved)
    else:
        return False
    parts = {key: unchanged_parts(saved[key], initial[key]) for key in shared}
    return {key: part for key, part in parts.items() if part}


def merge(saved: Any, unchanged: Unchanged, fresh: Any, take_all: bool) -> Any:
    """Return `saved`, with unchanged parts taken from `fresh`, the form that was just set up.

    That applies to all of them with `take_all`, and otherwise only to paths,
    classes and functions.
    """
    if unchanged is True and (take_all or kind_of(saved) in _SETUP):
        return fresh
    if not unchanged:
        return saved

    def merged(key: Any) -> Any:
        part = unchanged.get(key, False) if isinstance(unchanged, dict) else True
        return merge(saved[key], part, fresh[key], take_all)

    if _comparable(saved, fresh):
        return {key: merged(key) if key in fresh else saved[key] for key in saved}
    if isinstance(saved, list | tuple) and type(fresh) is type(saved) and len(fresh) == len(saved):
        return type(saved)(map(merged, range(len(saved))))
    return saved


def _are_equally_long_tuples(first: Any, second: Any) -> bool:
    return type(first) is type(second) is tuple and len(first) == len(second)


def _comparable(first: Any, second: Any) -> bool:
    """Return whether two saved forms are dicts whose entries can be compared one by one."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return False
    return kind_of(first) == kind_of(second) and kind_of(first) not in _WHOLE
