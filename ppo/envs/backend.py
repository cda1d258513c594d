"""The interface to a set of envs."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ppo.arrays import Array, copy, is_tensor, to_numpy
from ppo.config.schema import Config
from ppo.errors import PPOError
from ppo.spaces.batching import as_batch
from ppo.spaces.kinds import Space

SUCCESS_KEYS = ("is_success", "success")
LIVES_KEY = "lives"


def watched_keys(config: Config) -> list[str]:
    """The `info` keys that a backend passes on."""
    lives = [LIVES_KEY] if config.env.terminal_on_life_loss else []
    return list(dict.fromkeys([*SUCCESS_KEYS, *lives, *config.env.info_keys]))


@dataclass(slots=True)
class Step:
    """One step of every env. Arrays are [env, ...] and are never changed afterwards.

    An env whose episode ends is usually reset within the same step: `outcomes` then holds the
    episode's last observation, and `observations` the next one's first, with `started` set.
    If it ends without `started`, the env is idle: its next step is a reset, not a transition.
    """

    outcomes: Array  # what the action led to
    rewards: Array
    terminated: Array
    truncated: Array
    observations: Array  # what to act on next
    started: Array
    info: dict[str, Array]  # the watched keys; NaN where an env did not report one
    ended: Array = field(init=False)

    def __post_init__(self) -> None:
        self.ended = self.terminated | self.truncated

    @property
    def success(self) -> Array | None:
        return next((self.info[key] for key in SUCCESS_KEYS if key in self.info), None)

    def on_host(self) -> "Step":
        if isinstance(self.rewards, np.ndarray):
            return self
        names = ("outcomes", "rewards", "terminated", "truncated", "observations", "started")
        info = {key: to_numpy(values) for key, values in self.info.items()}
        return Step(**{name: to_numpy(getattr(self, name)) for name in names}, info=info)


class Backend(ABC):
    name: str
    reason = "set by env.backend"
    env_name: str
    num_envs: int
    observation_space: Space  # of one env
    action_space: Space
    time_limit: int | None = None
    idles = False  # see Step
    parallel = False  # whether a step keeps several CPUs busy
    device: Any = None  # where its tensors are, if it takes and returns tensors

    @abstractmethod
    def reset(self, seed: int) -> Array:
        """Start a new episode everywhere. Envs with a generator each are seeded `seed + i`."""

    @abstractmethod
    def step(self, actions: Array) -> Step: ...

    @abstractmethod
    def restart(self, envs: Array) -> Array:
        """Start new episodes where `envs` is True, and return their first observations."""

    @abstractmethod
    def close(self) -> None: ...

    def _batch(self, observations: Any, count: int) -> Array:
        """A checked array of `count` observations."""
        if isinstance(observations, list):
            with suppress(ValueError):  # ragged, which the full check below explains
                observations = (
                    observations if is_tensor(observations[0]) else np.array(observations)
                )
        space = self.observation_space
        if (
            type(observations) is np.ndarray
            and observations.dtype == space.dtype
            and observations.shape == (count, *(space.shape or ()))
            and isinstance(space, Box)
        ):
            return observations
        try:
            batch, single = as_batch(observations, self.observation_space, "the observation batch")
            if single or len(batch) != count:
                raise ValueError(f"{count} observations have shape {np.shape(observations)} in all")
        except ValueError as error:
            raise PPOError(
                f"The env's observations do not fit its observation_space "
                f"({self.observation_space}): {error}"
            ) from None
        return batch

    def _step_with_resets(
        self, outcomes: Array, rewards: Array, terminated: Array, truncated: Array, info: Any
    ) -> Step:
        """The Step in which each env that has ended starts its next episode."""
        step = Step(outcomes, rewards, terminated, truncated, outcomes, None, info)
        step.started = step.ended
        if step.ended.any():
            step.observations = copy(outcomes)
            step.observations[step.ended] = self._after_end(step.ended)
        return step

    def _after_end(self, envs: Array) -> Array:
        """The first observations of the episodes that follow those just ended."""
        return self.restart(envs)


def not_a_number(key: str, value: Any) -> PPOError:
    return PPOError(f"info[{key!r}] is logged, so it must be one number, not {value!r:.80}")
