"""Noticing a simulation whose observation no longer changes."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def simulation_is_stuck(
    observations: Any, patience: int | None = None, *, batched: bool = False
) -> Any:
    """Whether the observation stayed the same for the last `patience` steps.

    `observations` is a sequence, oldest first, such as a Markov state; `patience` defaults to all
    of it. With `batched`, each entry is [env, ...] and the result is one bool per env.
    """
    if patience is None:
        patience = max(len(observations) - 1, 1)
    if patience < 1:
        raise ValueError(f"patience must be at least 1, got {patience}")
    frames = [
        frame.detach().cpu().numpy() if isinstance(frame, torch.Tensor) else np.asarray(frame)
        for frame in list(observations)[-patience - 1 :]
    ]
    envs = len(frames[0]) if batched else 1
    stuck = np.full(envs, len(frames) > patience)
    for frame in frames[:-1]:
        stuck &= (frame == frames[-1]).reshape(envs, -1).all(axis=1)
    return stuck if batched else bool(stuck[0])


class StuckDetector:
    """Counts, for each env, the steps since its observation last changed."""

    def __init__(self, observations: NDArray[Any], patience: int) -> None:
        self.patience = patience
        self._previous = observations
        self._unchanged = np.zeros(len(observations), np.int64)

    @property
    def stuck(self) -> NDArray[np.bool_]:
        return self._unchanged >= self.patience

    def update(self, observations: NDArray[Any], restarted: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Take one step's observations, and return which envs became stuck on this very step."""
        same = simulation_is_stuck((self._previous, observations), batched=True) & ~restarted
        self._previous = observations
        self._unchanged = (self._unchanged + 1) * same
        return np.asarray(self._unchanged == self.patience)

    def restart(self, observations: NDArray[Any], envs: NDArray[np.bool_]) -> None:
        """Tell the detector that `envs` were reset since the last step."""
        self._previous = observations
        self._unchanged[envs] = 0
