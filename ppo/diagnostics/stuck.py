"""Noticing a simulation whose observation no longer changes."""

from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array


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
    recent = list(observations)[-patience - 1 :]
    frames = [frame if hasattr(frame, "shape") else np.asarray(frame) for frame in recent]
    if len(frames) <= patience:
        return arrays.per_env(frames[0], False) if batched else False
    same = frames[0] == frames[-1]
    for frame in frames[1:-1]:
        same &= frame == frames[-1]
    return _all_of_each_env(same) if batched else bool(same.all())


def _all_of_each_env(flags: Array) -> Array:
    return flags.reshape(len(flags), -1).all(1)


class StuckDetector:
    """Counts, for each env, the steps since its observation last changed."""

    def __init__(self, observations: Array, patience: int) -> None:
        self.patience = patience
        self._previous = observations
        self.unchanged = arrays.per_env(observations, 0)
        self._none = arrays.per_env(observations, False)

    @property
    def stuck(self) -> Array:
        """Which envs have not changed for `patience` steps or more."""
        return self.unchanged >= self.patience

    def update(self, observations: Array, restarted: Array) -> Array:
        """Take one step's observations, and return which envs became stuck on this very step."""
        if self._have_all_changed(observations):
            self._previous, self.unchanged = observations, np.zeros(len(restarted), np.int64)
            return self._none
        same, before = ~restarted, arrays.named(self._previous)
        for name, part in arrays.named(observations).items():
            same = same & _all_of_each_env(before[name] == part)
        self._previous = observations
        self.unchanged = arrays.namespace(same).where(same, self.unchanged + 1, 0)
        return self.unchanged == self.patience

    def restart(self, observations: Array, envs: Array) -> None:
        """Tell the detector that `envs` were reset since the last step."""
        self._previous = observations
        self.unchanged[envs] = 0

    def _have_all_changed(self, observations: Array) -> bool:
        """Whether too few numbers have stayed the same to make up one env's observation.

        It is a quick test for arrays of floats, and False for anything else.
        """
        if type(observations) is not np.ndarray or observations.dtype.kind != "f":
            return False
        repeated = np.count_nonzero(observations == self._previous)
        return bool(repeated * len(observations) < observations.size)
