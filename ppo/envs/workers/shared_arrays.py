"""The arrays that the process backend and its workers exchange on every step."""

import math
from multiprocessing.shared_memory import SharedMemory
from typing import Any, Self

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Backend
from ppo.spaces.kinds import is_text
from ppo.spaces.layout import Layout

_ALIGNMENT = 64
_OBSERVATIONS = ("next_observations", "fresh")  # what an action led to, and what a reset gave


class SharedArrays:
    """Each is [env, ...]. Text has no fixed size, so each side keeps its own and `texts` sends it.

    Without a `name`, new memory is made. `rows` are the envs that this side sees.
    """

    def __init__(
        self, envs: Backend, count: int, info_keys: int, rows: slice, name: str | None = None
    ) -> None:
        self._count, self._rows = count, rows
        self._memory: SharedMemory | None = None
        self._lay_out(envs, info_keys)  # once to learn the size
        self._memory = SharedMemory(name, create=name is None, size=self._size)
        self._lay_out(envs, info_keys)
        self.name = self._memory.name
        self._text_parts = [
            part
            for kind in _OBSERVATIONS
            for part in arrays.named(getattr(self, kind)).values()
            if arrays.is_text(part)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Drop the name. The memory lives while it is mapped, so no crash can leak it."""
        assert self._memory is not None
        self._memory.unlink()

    def copy_from(self, other: Self) -> None:
        for name in (
            *_OBSERVATIONS,
            "rewards",
            "terminated",
            "truncated",
            "crashed",
            "info",
            "masks",
        ):
            getattr(self, name)[:] = getattr(other, name)

    def texts(self) -> list[list[str]]:
        return [part.tolist() for part in self._text_parts]

    def take_texts(self, rows: slice, texts: list[list[str]]) -> None:
        for part, own in zip(self._text_parts, texts, strict=True):
            part[rows] = own

    def _lay_out(self, envs: Backend, info_keys: int) -> None:
        self._size = 0
        self.actions = self._packed(envs.action_layout)
        self.next_observations, self.fresh = (
            self._packed(envs.observation_layout) for _ in _OBSERVATIONS
        )
        self.rewards = self._next((), np.float64)
        self.terminated, self.truncated = self._next((), np.bool_), self._next((), np.bool_)
        self.crashed = self._next((), np.bool_)
        self.progress = self._next((2,), np.int64)  # a worker uses the row of its first env
        self.info = self._next((info_keys,), np.float64)
        self.masks = self._next((envs.mask_reader.format.size,), np.bool_)

    def _packed(self, layout: Layout) -> Array:
        return layout.pack(
            {
                name: np.full(self._count, "", object)[self._rows]
                if is_text(space)
                else self._next(space.shape or (), space.dtype)
                for name, space in layout.parts.items()
            }
        )

    def _next(self, shape: tuple[int, ...], dtype: Any) -> Any:
        offset, size = self._size, self._count * math.prod(shape) * np.dtype(dtype).itemsize
        self._size += -(-size // _ALIGNMENT) * _ALIGNMENT
        if self._memory is None:
            return None
        return np.ndarray((self._count, *shape), dtype, self._memory.buf, offset)[self._rows]
