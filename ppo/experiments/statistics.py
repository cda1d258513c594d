"""Scores over seeds, as Agarwal et al. (2021) advise reporting them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 10_000


def mean(values: NDArray[Any]) -> Any:
    return values.mean(-1)


def interquartile_mean(values: NDArray[Any]) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def bootstrap_interval(
    values: ArrayLike, statistic: Callable[[NDArray[Any]], Any] = mean, resamples: int = _RESAMPLES
) -> NDArray[Any]:
    """Compute the 95% percentile bootstrap interval over the last axis, as [low, high].

    The same values give the same interval, in whatever order.
    """
    ordered = np.sort(np.asarray(values, float))
    count = ordered.shape[-1]
    draws = np.random.default_rng(0).integers(count, size=(resamples, count))
    return np.percentile(statistic(ordered[..., draws]), [2.5, 97.5], axis=-1)
