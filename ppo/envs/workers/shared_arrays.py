"""The arrays that the process backend and its workers exchange on every step."""

from multiprocessing.shared_memory import SharedMemory
from typing import Any, Self

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Backend
from ppo.spaces.kinds import is_text
from ppo.spaces.layout import Layout

# What an action led to, and what the latest reset gave.
_OBSERVATIONS = ("next_observations", "reset_observations")
_RESULTS = (*_OBSERVATIONS, "rewards", "terminated", "truncated", "crashed", "info", "masks")


class SharedArrays:
    """Arrays of [env, ...] in shared memory, which holds one NumPy record per env.

    Text has no fixed size, so each side keeps a copy, which `texts` and `take_texts` keep equal.
    Without a `name`, new memory is made. `rows` are the envs that this side sees.
    """

    def __init__(
        self, envs: Backend, count: int, info_keys: int, rows: slice, name: str | None = None
    ) -> None:
        record = _record_dtype(envs, info_keys)
        self._memory = SharedMemory(name, create=name is None, size=count * record.itemsize)
        self.name = self._memory.name
        records = np.ndarray((count,), record, self._memory.buf)[rows]
        self.actions = _packed(records, "actions", envs.action_layout)
        self.next_observations = _packed(records, "next_observations", envs.observation_layout)
        self.reset_observations = _packed(records, "reset_observations", envs.observation_layout)
        self.rewards = records["rewards"]
        self.terminated = records["terminated"]
        self.truncated = records["truncated"]
        self.crashed = records["crashed"]
        self.info = records["info"]
        self.masks = records["masks"]
        self.progress = records["progress"]  # see SyncBackend; a worker uses its first env's row
        self._text_parts = [
            part
            for kind in _OBSERVATIONS
            for part in arrays.named(getattr(self, kind)).values()
            if arrays.is_text_array(part)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Remove the memory's name. It lives on while it is mapped, so no crash can leak it."""
        self._memory.unlink()

    def copy_from(self, other: Self) -> None:
        """Take over the results of the latest step."""
        for name in _RESULTS:
            getattr(self, name)[:] = getattr(other, name)

    def texts(self) -> list[list[str]]:
        """The text parts of the observations, for a worker to send."""
        return [part.tolist() for part in self._text_parts]

    def take_texts(self, rows: slice, texts: list[list[str]]) -> None:
        """Store the `texts()` of the worker whose envs are `rows`."""
        for part, received in zip(self._text_parts, texts, strict=True):
            part[rows] = received


def _record_dtype(envs: Backend, info_keys: int) -> np.dtype[np.void]:
    """The fields of one env: a step's results, and each numeric part of its two spaces."""
    fields: list[tuple[str, Any, tuple[int, ...]]] = [
        ("progress", np.int64, (2,)),
        ("rewards", np.float64, ()),
        ("info", np.float64, (info_keys,)),
        ("terminated", np.bool_, ()),
        ("truncated", np.bool_, ()),
        ("crashed", np.bool_, ()),
        ("masks", np.bool_, (envs.mask_reader.format.size,)),
    ]
    layouts = {"actions": envs.action_layout} | dict.fromkeys(
        _OBSERVATIONS, envs.observation_layout
    )
    for kind, layout in layouts.items():
        for name, space in layout.parts.items():
            if not is_text(space):
                fields.append((f"{kind}/{name}", space.dtype, space.shape or ()))
    return np.dtype(fields, align=True)


def _packed(records: Any, kind: str, layout: Layout) -> Array:
    """One kind's fields as a packed batch, with an unshared array for each text part."""
    parts = {}
    for name, space in layout.parts.items():
        if is_text(space):
            parts[name] = np.full(len(records), "", object)
        else:
            parts[name] = records[f"{kind}/{name}"]
    return layout.pack(parts)
