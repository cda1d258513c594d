"""Reading the reward terms and other figures that a simulator logs in its `info`."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array


def read_terms(infos: Mapping[str, Any], ended: Array) -> dict[str, Array]:
    """Return a Step's `terms`, from `info["log"]` and `info["episode"]`. The host does not wait.

    An entry of `log` counts as its mean. One of `episode` with a value for each env counts where
    an episode has `ended`. What is not numbers is left out.
    """
    terms = {name: _mean(value) for name, value in _numbers_in(infos.get("log"))}
    for holder in infos, infos.get("final_info"):
        episode = holder.get("episode") if isinstance(holder, Mapping) else None
        for name, value in _numbers_in(episode, "episode/"):
            if np.shape(value) in ((len(ended),), (len(ended), 1)):
                values = arrays.convert(value, ended, float).reshape(-1)
                terms[name] = arrays.namespace(ended).where(ended, values, math.nan)
            else:
                terms[name] = _mean(value)
    return terms


def _mean(value: Any) -> Array:
    if arrays.is_tensor(value):
        return value.detach().float().mean()
    return np.asarray(np.mean(value), float)


def _numbers_in(entries: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the numbers and arrays of numbers in nested dicts, with their keys joined by /."""
    if not isinstance(entries, Mapping):
        return
    for key, value in entries.items():
        name = prefix + str(key).strip("/")
        if isinstance(value, Mapping):
            yield from _numbers_in(value, f"{name}/")
        elif _is_numbers(value) and not str(key).startswith("_"):  # Gymnasium's marks begin so
            yield name, value


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, Real) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size > 0
    return isinstance(value, Real) or (arrays.is_tensor(value) and value.numel() > 0)
