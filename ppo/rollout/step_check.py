"""The check that every env step passes before anything learns from it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ppo.diagnostics.nan_report import nan_error
from ppo.envs.backend import Step

_LARGEST = float(np.finfo(np.float32).max)


def is_finite(array: NDArray[Any]) -> bool:
    """Whether every entry is finite, also as a float32. NaN fails the comparison."""
    return array.dtype.kind != "f" or float(np.abs(array).max()) <= _LARGEST


def check_step(
    step: Step, steps: NDArray[np.int64], during: str, context: Callable[[], dict[str, Any]] = dict
) -> None:
    """Raise NonFiniteError for a bad observation or reward. `context()` goes into the report."""
    fresh = step.observations is step.outcomes or is_finite(step.observations)
    if is_finite(step.outcomes) and is_finite(step.rewards) and fresh:
        return
    quantities = {
        "observation": step.outcomes,
        "reward": step.rewards,
        "observation/after reset": step.observations,
    }
    check(quantities | context(), steps, during)


def check(quantities: dict[str, NDArray[Any] | torch.Tensor], steps: Any, during: str) -> None:
    if error := nan_error(quantities, steps=steps, during=during):
        raise error
