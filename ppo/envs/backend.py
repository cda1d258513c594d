"""The interface to a set of envs."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Tuple

from ppo.arrays import Array, copy, is_tensor, to_numpy
from ppo.config.keys import Config
from ppo.envs.mask_reader import MaskReader
from ppo.errors import EnvError, PPOError
from ppo.spaces.kinds import Space, portable
from ppo.spaces.layout import Layout

SUCCESS_KEYS = ("is_success", "success")
LIVES_KEY = "lives"


def watched_keys(config: Config) -> list[str]:
    """The `info` keys that a backend passes on."""
    lives = [LIVES_KEY] if config.env.terminal_on_life_loss else []
    return list(dict.fromkeys([*SUCCESS_KEYS, *lives, *config.env.info_keys]))


@dataclass(slots=True)
class Step:
    """One step of every env. Arrays are [env, ...] and are never changed afterwards.

    An env whose episode ends is usually reset within the same step: `next_observations`
    then holds its last observation, and `observations` the next one's first, with `started` set.
    If it ends without `started`, the env is idle: its next step is a reset, not a transition.
    """

    next_observations: Array  # what the action led to
    rewards: Array
    terminated: Array
    truncated: Array
    observations: Array  # what to act on next
    started: Array
    info: dict[str, Array]  # the watched keys; NaN where an env did not report one
    # Envs that failed and were replaced. They show as truncated, but made no transition.
    crashed: Array | None = None
    ended: Array = field(init=False)

    def __post_init__(self) -> None:
        self.ended = self.terminated | self.truncated

    @property
    def success(self) -> Array | None:
        return next((self.info[key] for key in SUCCESS_KEYS if key in self.info), None)

    def on_host(self) -> "Step":
        if isinstance(self.rewards, np.ndarray):
            return self
        names = (
            "next_observations",
            "rewards",
            "terminated",
            "truncated",
            "observations",
            "started",
        )
        info = {key: to_numpy(values) for key, values in self.info.items()}
        return Step(**{name: to_numpy(getattr(self, name)) for name in names}, info=info)


class NotRestorable(Exception):
    """The episodes under way cannot be brought back. The message says why."""


class Backend(ABC):
    """Observations and actions are packed, as a `Layout` does it."""

    name: str
    reason = "set by env.backend"
    env_name: str
    time_limit: int | None = None
    idles = False  # see Step
    parallel = False  # whether a step keeps several CPUs busy
    device: Any = None  # where its tensors are, if it takes and returns tensors
    # [env, entry]: the legal actions for the latest observations. The next call overwrites them.
    masks: Array | None = None

    def __init__(
        self, num_envs: int, observation_space: Space, action_space: Space, config: Config
    ) -> None:
        """The spaces are those of one env."""
        self.num_envs = num_envs
        self.observation_space, self.action_space = portable(observation_space), action_space
        self.observation_layout = Layout(self.observation_space)
        self.action_layout = Layout(action_space)
        self.observation_layout.check_supported("observation")
        self.action_layout.check_supported("action")
        self.mask_reader = MaskReader(config.env.action_mask, action_space)
        self.restarts, self._max_restarts = 0, config.env.max_restarts
        self._failures: list[EnvError] = []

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

    def state_dict(self) -> dict[str, Any]:
        """What `load_state_dict` needs to bring new envs to the middle of these episodes."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        """The restored observations, if the envs can tell them. Or NotRestorable."""
        raise NotRestorable(f"the {self.name} backend cannot save {self.env_name} in mid-episode")

    def spend_restart(self, error: EnvError) -> None:
        """Count a failure that is about to be mended, or raise it if no restart is left."""
        if self.restarts >= self._max_restarts:
            spent = f"All {self.restarts} restarts are spent" if self.restarts else "To carry on"
            error.__notes__ = [f"  {spent}: env.max_restarts replaces envs that fail."]
            raise error
        self.restarts += 1
        self._failures.append(error)

    def take_failures(self) -> list[EnvError]:
        """Those mended since the last call."""
        failures, self._failures = self._failures, []
        return failures

    def _batch(self, observations: Any, count: int) -> Array:
        """`count` observations as checked, packed arrays."""
        space = self.observation_space
        if isinstance(space, Box):
            if isinstance(observations, list) and not is_tensor(observations[0]):
                with suppress(ValueError):  # ragged, which the full check below explains
                    observations = np.array(observations)
            if (
                type(observations) is np.ndarray
                and observations.dtype == space.dtype
                and observations.shape == (count, *space.shape)
            ):
                return observations
        try:
            whole = observations
            if isinstance(observations, list) and isinstance(space, Tuple):
                whole = _by_part(observations, len(space))
            batch, single = self.observation_layout.batch(whole, "the observation batch")
            if single or len(batch) != count:
                raise ValueError(f"{count} observations together have the shape of {len(batch)}")
        except ValueError as error:
            raise PPOError(
                f"The env's observations do not fit its observation_space: "
                f"{self._first_misfit(observations) or error}. Change what reset() and step() "
                "return, or declare the space that they really have."
            ) from None
        return batch

    def _first_misfit(self, observations: Any) -> ValueError | str | None:
        """In the terms of one observation, which is what the env's author wrote."""
        for each in observations if isinstance(observations, list | np.ndarray) else []:
            try:
                if not self.observation_layout.batch(each, "an observation")[1]:
                    return f"an observation has an axis more than {self.observation_space}"
            except ValueError as error:
                return error
        return None

    def _step_with_resets(
        self,
        next_observations: Array,
        rewards: Array,
        terminated: Array,
        truncated: Array,
        info: Any,
    ) -> Step:
        """The Step in which each env that has ended starts its next episode."""
        step = Step(
            next_observations, rewards, terminated, truncated, next_observations, None, info
        )
        step.started = step.ended
        if step.ended.any():
            step.observations = copy(next_observations)
            step.observations[step.ended] = self._after_end(step.ended)
        return step

    def _after_end(self, envs: Array) -> Array:
        """The first observations of the episodes that follow those just ended."""
        return self.restart(envs)


def _by_part(observations: list[Any], parts: int) -> Any:
    """A list of tuples as a tuple of lists, so that it cannot be mistaken for one observation."""
    for each in observations:
        if not hasattr(each, "__len__") or len(each) != parts:
            raise ValueError(f"an observation should have {parts} parts, but is {each!r:.80}")
    return tuple(map(list, zip(*observations, strict=True)))


def not_a_number(key: str, value: Any) -> PPOError:
    return PPOError(f"info[{key!r}] is logged, so it must be one number, not {value!r:.80}")
