"""Telling apart the kinds of space: text, images, numbers and choices."""

from typing import Any

import numpy as np
from gymnasium import spaces

Space = spaces.Space[Any]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class AnyText(spaces.Space[str]):
    """Stands in for an env's own space of strings, such as MiniGrid's missions.

    Those hold functions, so they can be neither saved, compared nor sent to another process.
    """

    def __init__(self) -> None:
        super().__init__(dtype=str)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AnyText)

    def __repr__(self) -> str:
        return "text"


def is_text(space: Space) -> bool:
    """Whether a space holds strings, be it Gymnasium's Text or an env's own class."""
    dtype = getattr(space, "dtype", None)
    return dtype is not None and np.dtype(dtype).kind == "U"


def is_byte_image(space: Space) -> bool:
    """Whether a space is a Box of bytes with at least two axes."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def is_normalizable(space: Space) -> bool:
    """Whether `ppo.normalize_observations` applies to a space: a Box that is no byte image."""
    return isinstance(space, spaces.Box) and not is_byte_image(space)


def choices(space: Space) -> list[tuple[int, int]]:
    """(start, count) of each number in a Discrete or MultiDiscrete space; none for any other."""
    if isinstance(space, spaces.Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    return []


def with_any_text(space: Space) -> Space:
    """Replace each space of strings that is not Gymnasium's Text by AnyText."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_any_text(part)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(with_any_text, space.spaces))
    return AnyText() if is_text(space) and not isinstance(space, spaces.Text) else space
