"""Reading the reward terms and other figures that a simulator logs in its `info`."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array


class TermReader:
    """Reads `info["log"]` and `info["episode"]` into a Step's `terms`. The host does not wait.

    An entry of `log` counts as its mean. One of `episode` with a value for each env counts where
    an episode has ended. What is not numbers is left out.
    """

    def __init__(self) -> None:
        self._last_seen: dict[str, Any] = {}  # by name, the very objects

    def read(self, infos: Mapping[str, Any], ended: Array) -> dict[str, Array]:
        """Return a step's terms, by name."""
        terms = {}
        for name, value in _entries(infos, "log").items():
            terms[name] = self._mean_if_new(name, value, ended)
        episode = _entries(infos, "episode") | _entries(infos.get("final_info"), "episode")
        for key, value in episode.items():
            name = f"episode/{key}"
            if np.shape(value) in ((len(ended),), (len(ended), 1)):
                values = arrays.convert(value, ended, float).reshape(-1)
                terms[name] = arrays.namespace(ended).where(ended, values, math.nan)
            else:
                terms[name] = self._mean_if_new(name, value, ended)
        return terms

    def _mean_if_new(self, name: str, value: Any, ended: Array) -> Array:
        """Return the value's mean, or NaN if it is left over from an earlier step.

        Isaac Lab renews its log only when an episode ends. So on the other steps, the very object
        that was seen last is taken to be left over.
        """
        is_same_object = value is self._last_seen.get(name)
        self._last_seen[name] = value
        mean: Array
        if arrays.is_tensor(value):
            mean = value.detach().float().mean()
        else:
            mean = np.asarray(np.mean(value), float)
        if not is_same_object or type(value) is int:  # a new int may well be the old object
            return mean
        mean = arrays.convert(mean, ended, float)
        return arrays.namespace(ended).where(ended.any(), mean, math.nan)


def _entries(infos: Any, key: str) -> dict[str, Any]:
    """Return the numbers and arrays of numbers in the dict `infos[key]`, if there is one."""
    entries = infos.get(key) if isinstance(infos, Mapping) else None
    if not isinstance(entries, Mapping):
        return {}
    return {
        str(name).strip("/"): value
        for name, value in entries.items()
        if _is_numbers(value) and not str(name).startswith("_")  # Gymnasium's marks begin so
    }


def _is_numbers(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.size > 0
    return isinstance(value, Real) or (arrays.is_tensor(value) and value.numel() > 0)
