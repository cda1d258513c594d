"""Action masks: a row of bools per env, with an entry for each value of each discrete choice."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo import arrays
from ppo.arrays import Array
from ppo.spaces.kinds import Space, choices
from ppo.spaces.layout import Layout, is_below
from ppo.system.readback import refuse_any

MASK_KEY = "action_mask"


class MaskFormat:
    """Converts the masks that envs give to rows of bools, and checks them.

    A choice is one number of a Discrete or MultiDiscrete part. A row has the choices in the parts'
    order.
    """

    def __init__(self, action_space: Space) -> None:
        self.layout = Layout(action_space)
        self._choices = [choice for part in self.layout.parts.values() for choice in choices(part)]
        edges = [0, *itertools.accumulate(count for _, count in self._choices)]
        self._slices = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self.size = edges[-1]

    def row(self, mask: Any) -> Array:
        """Convert one env's mask: flat, as in sb3-contrib, or nested, as in Gymnasium."""
        if type(mask) is np.ndarray and mask.shape == (self.size,) and mask.dtype.char in "?bB":
            is_binary = not mask.tobytes().translate(None, b"\0\1")  # far quicker than NumPy
            if is_binary:
                return mask.astype(bool)
        return self._checked(_flatten(mask, ()), ())

    def rows(self, masks: Any, count: int) -> Array:
        """Convert `count` masks: an array, a list of masks, or a dict or tuple of arrays."""
        listed = isinstance(masks, list) or getattr(masks, "dtype", None) == np.dtype(object)
        if listed or (isinstance(masks, tuple) and all(np.ndim(mask) == 1 for mask in masks)):
            # A vector env's info holds None for an env that gave no mask.
            all_legal = np.ones(self.size, bool)
            masks = arrays.concatenate(
                [self.row(all_legal if mask is None else mask)[None] for mask in masks]
            )
        return self._checked(_flatten(masks, (count,)), (count,))

    def in_observations(self, batch: Array) -> Array | None:
        """The masks among packed observations, if they hold any."""
        named = arrays.named(batch).items()
        parts = [part.reshape(len(batch), -1) for name, part in named if is_below(name, MASK_KEY)]
        return self.rows(tuple(parts), len(batch)) if parts else None

    def allows_nothing(self, rows: Array) -> Array:
        """For each env, whether one of its choices has no legal value."""
        empty = ~rows[:, self._slices[0]].any(1)
        for choice in self._slices[1:]:
            empty |= ~rows[:, choice].any(1)
        return empty

    def allows(self, row: Array, action: Any) -> bool:
        """Whether one env's mask allows an action."""
        parts = arrays.named(self.layout.batch(action, "action")[0])
        values = []
        for name, space in self.layout.parts.items():
            if choices(space):
                values.extend(parts[name].ravel())
        chosen = zip(self._slices, values, self._choices, strict=True)
        return all(row[choice][value - start] for choice, value, (start, _) in chosen)

    def _checked(self, flat: Array, leading: tuple[int, ...]) -> Array:
        if flat.shape != (*leading, self.size):
            raise ValueError(
                f"it has {flat.shape[-1]} entries, but {self.layout.space} needs {self.size}: one "
                "for each value of each Discrete or MultiDiscrete choice"
            )
        legal = flat != 0
        refuse_any(flat != legal, flat, lambda bad: f"a mask's entries must be 0 or 1, not {bad}")
        return legal


class RandomActions:
    """Draws seeded, uniformly random actions, among the legal ones where there is a mask."""

    def __init__(self, action_space: Space, seed: int) -> None:
        self._layout = Layout(copy.deepcopy(action_space))
        self._layout.space.seed(seed)

    def __call__(self, count: int, masks: NDArray[np.bool_] | None) -> Array:
        """Draw a packed batch of `count` actions."""
        parts, offset = {}, 0
        for name, space in self._layout.parts.items():
            parts[name] = np.array([space.sample() for _ in range(count)])
            if masks is None:
                continue
            for column, (start, size) in enumerate(choices(space)):
                # Draws are below 1, so adding the mask lets a legal value win.
                draws = space.np_random.random((count, size)) + masks[:, offset : offset + size]
                parts[name].reshape(count, -1)[:, column] = start + draws.argmax(1)
                offset += size
        return self._layout.pack(parts)


def _flatten(mask: Any, leading: tuple[int, ...]) -> Array:
    """Concatenate a mask's parts into one array of [*leading, entry]."""
    if isinstance(mask, Mapping):
        # In a vector env's info, "_key" says which envs gave "key".
        markers = {f"_{key}" for key in mask}
        mask = [mask[key] for key in sorted(mask, key=str) if key not in markers]
    if isinstance(mask, list | tuple) and not all(map(np.isscalar, mask)):
        parts = [_flatten(part, leading) for part in mask if part is not None]
        return arrays.namespace(parts[0]).concatenate(parts, -1) if parts else np.empty(0)
    array = mask.detach() if arrays.is_tensor(mask) else np.asarray(mask)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
        raise ValueError(f"it must hold bools or numbers, but is {mask!r:.80}")
    if tuple(array.shape[: len(leading)]) != leading:
        raise ValueError(f"it has shape {tuple(array.shape)}, for {leading[0]} observations")
    return array.reshape(*leading, -1)
