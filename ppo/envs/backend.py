"""The interface to a set of envs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.errors import PPOError
from ppo.spaces.batching import as_batch
from ppo.spaces.kinds import Space

Mask = NDArray[np.bool_]
SUCCESS_KEYS = ("is_success", "success")


@dataclass(slots=True)
class Step:
    """One step of every env. Arrays are [env, ...] and are never changed afterwards.

    An env whose episode ends is usually reset within the same step: `outcomes` then holds the
    episode's last observation, and `observations` the next one's first, with `started` set.
    If it ends without `started`, the env is idle: its next step is a reset, not a transition.
    """

    outcomes: NDArray[Any]  # what the action led to
    rewards: NDArray[np.float64]
    terminated: Mask
    truncated: Mask
    observations: NDArray[Any]  # what to act on next
    started: Mask
    info: dict[str, NDArray[np.float64]]  # the watched keys; NaN where an env did not report one

    @property
    def ended(self) -> Mask:
        return self.terminated | self.truncated

    @property
    def success(self) -> NDArray[np.float64] | None:
        return next((self.info[key] for key in SUCCESS_KEYS if key in self.info), None)


class Backend(ABC):
    name: str
    reason: str
    env_name: str
    num_envs: int
    observation_space: Space  # of one env
    action_space: Space
    time_limit: int | None = None
    info_keys: Sequence[str]

    @abstractmethod
    def reset(self, seed: int) -> NDArray[Any]:
        """Start a new episode everywhere; env i is seeded with `seed + i`."""

    @abstractmethod
    def step(self, actions: NDArray[Any]) -> Step: ...

    @abstractmethod
    def restart(self, envs: Mask) -> NDArray[Any]:
        """Start new episodes in `envs` alone, and return their first observations."""

    @abstractmethod
    def close(self) -> None: ...

    def _batch(self, observations: Any, count: int) -> NDArray[Any]:
        """A checked array of `count` observations."""
        try:
            batch, single = as_batch(observations, self.observation_space, "the observation batch")
            if single or len(batch) != count:
                raise ValueError(f"{count} observations have shape {np.shape(observations)} in all")
        except ValueError as error:
            raise PPOError(
                f"The env's observations do not fit its observation_space "
                f"({self.observation_space}): {error}"
            ) from None
        return np.asarray(batch)

    def _read_info(self, info: Mapping[str, Any], env: int, into: dict[str, Any]) -> None:
        """Copy one env's watched keys into a Step's `info`."""
        for key in self.info_keys:
            if (value := info.get(key)) is not None:
                try:
                    number = float(np.asarray(value).item())
                except (TypeError, ValueError):
                    message = (
                        f"info[{key!r}] is logged, so it must be one number, not {value!r:.80}"
                    )
                    raise PPOError(message) from None
                into.setdefault(key, np.full(self.num_envs, np.nan))[env] = number
