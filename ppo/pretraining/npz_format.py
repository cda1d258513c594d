"""Demonstrations as named arrays with a row per step, and the .npz files that hold them."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.errors import ConfigError
from ppo.records.atomic import write_atomically
from ppo.spaces.layout import array_name
from ppo.system.machine import usable_memory

# By name: "observations" and "actions", or their parts such as "observations.arm.joints"; and
# perhaps "terminated", "truncated", "action_masks" and "rewards".
Steps = dict[str, NDArray[Any]]

# What other libraries call these arrays.
_SYNONYMS = {
    "obs": "observations",
    "observation": "observations",
    "acts": "actions",
    "action": "actions",
    "terminations": "terminated",
    "terminals": "terminated",
    "dones": "terminated",
    "done": "terminated",
    "truncations": "truncated",
    "timeouts": "truncated",
    "action_mask": "action_masks",
}
_READ = ("observations", "actions", "terminated", "truncated", "action_masks")
_MOST_MEMORY_SHARE = 0.4  # the arrays are copied once


def read_npz(path: Path) -> Steps:
    """Read the arrays that cloning needs. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = _choose_members(archive)
            require_memory(sum(member.file_size for member in members.values()))
            return {name: _read_array(archive, member) for name, member in members.items()}
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror or error}") from None
    except Exception as error:  # a damaged archive surfaces as almost any exception
        raise ConfigError(f"is damaged, or is not an .npz file: {error}") from None


def write_npz(path: Path, steps: Mapping[str, Any]) -> None:
    """Write the arrays as one compressed file."""
    content = io.BytesIO()
    np.savez_compressed(content, **steps)
    write_atomically(path, content.getvalue())


def require_memory(size: int) -> None:
    """Raise ConfigError if arrays of so many bytes would not fit in memory beside their copy."""
    memory = usable_memory()
    if memory is not None and size > _MOST_MEMORY_SHARE * memory:
        raise ConfigError(
            f"takes {size / 2**30:.1f} GiB or more when unpacked, and the limit is "
            f"{_MOST_MEMORY_SHARE:.0%} of this machine's {memory / 2**30:.1f} GiB"
        )


def _choose_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Return the members to read, by our names for them."""
    chosen: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        kind, _, part = _stem(member).replace("/", ".").partition(".")
        kind = _SYNONYMS.get(kind, kind)
        name = array_name(kind, part)
        if name in chosen and kind in ("terminated", "truncated"):
            name = array_name(kind, _stem(member))  # as `dones` beside `terminals`; both count
        if name in chosen:
            raise ConfigError(f"holds {name} twice, as {_stem(chosen[name])} and {_stem(member)}")
        if kind in _READ:
            chosen[name] = member
    for kind in "observations", "actions":
        if not any(name.partition(".")[0] == kind for name in chosen):
            names = ", ".join(map(_stem, archive.infolist())) or "none"
            raise ConfigError(f"has no array named {kind}. Its arrays: {names:.300}")
    return chosen


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise ConfigError(
        f"{_stem(member)} holds Python objects, which are never unpickled. Save plain arrays with "
        "a row per step: episodes one after another, and each part of a dict by itself, as in "
        "observations.position"
    )


def _stem(member: zipfile.ZipInfo) -> str:
    return os.path.splitext(member.filename)[0]
