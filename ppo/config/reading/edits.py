"""Telling what a user has edited in a run's config.yaml."""

from collections.abc import Mapping
from typing import Any

from ppo.config.reading.yaml_files import join_key
from ppo.config.schedule_keys import is_whole_schedule


def edited_keys(
    written: Mapping[str, Any], saved: Mapping[str, Any], parent: str = ""
) -> dict[str, Any]:
    """Return the part of a file's data that differs from the checkpoint's.

    A key that the file lacks is no edit, since the file may be older than the key.
    """
    edits = {}
    for name, value in written.items():
        key, before = join_key(parent, name), saved.get(name)
        if isinstance(value, Mapping) and isinstance(before, Mapping):
            if inner := edited_keys(value, before, key):
                edits[name] = value if is_whole_schedule(key, value) else inner
        elif name not in saved or not _reads_the_same(value, before):
            edits[name] = _with_tuples_of(before, value)
    return edits


def _reads_the_same(written: Any, saved: Any) -> bool:
    """Whether two values are equal in YAML, which writes a tuple as a list."""
    if isinstance(written, Mapping) and isinstance(saved, Mapping):
        return written.keys() == saved.keys() and all(
            _reads_the_same(written[name], saved[name]) for name in written
        )
    if isinstance(written, list) and isinstance(saved, list | tuple):
        return len(written) == len(saved) and all(map(_reads_the_same, written, saved))
    return repr(written) == repr(saved)  # unlike ==, it tells 1 from true, and takes NaN for NaN


def _with_tuples_of(saved: Any, written: Any) -> Any:
    """Return `written` with a tuple wherever `saved` has one."""
    if isinstance(written, Mapping) and isinstance(saved, Mapping):
        return {name: _with_tuples_of(saved.get(name), value) for name, value in written.items()}
    if not (isinstance(written, list) and isinstance(saved, list | tuple)):
        return written
    containers = [item for item in saved if isinstance(item, Mapping | list | tuple)]
    items = []
    for index, item in enumerate(written):
        # An item may have moved, as when a wrapper is inserted before it.
        in_its_place = saved[index] if index < len(saved) else None
        candidates = (old for old in [in_its_place, *containers] if _reads_the_same(item, old))
        items.append(_with_tuples_of(next(candidates, in_its_place), item))
    return tuple(items) if isinstance(saved, tuple) else items
