"""The interface between the trainer and a set of envs: `Backend`, and the `Step` it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppo.arrays import Array, ArrayDict, any_true, copy
from ppo.config.keys import Config
from ppo.envs.access.changes import Change, ChangeLog
from ppo.envs.access.requests import Answer, Request
from ppo.envs.infos import SUCCESS_KEYS, InfoReader
from ppo.envs.mask_reader import MaskReader
from ppo.envs.observations import ObservationPacker
from ppo.errors import EnvError, PPOError
from ppo.spaces.kinds import Space, with_any_text
from ppo.spaces.layout import Layout
from ppo.system.readback import when_read


@dataclass(slots=True)
class Step:
    """The result of stepping every env once. Arrays are [env, ...], and never change afterwards.

    An env whose episode ends is usually reset within the same step: `next_observations`
    then holds its last observation, and `observations` the next one's first, with `started` set.
    If it ends without `started`, the env is idle: its next step is a reset, not a transition.
    """

    # What the action led to. After a truncation, the value is bootstrapped from it.
    next_observations: Array
    # The rewards as the env gave them, as floats.
    rewards: Array
    # Bools: the task itself ended, so no more reward can follow.
    terminated: Array
    # Bools: the episode was cut off, as by a time limit.
    truncated: Array
    # What to act on next. It differs from `next_observations` only where an env was reset.
    observations: Array
    # Bools: `observations` holds the first observation of a new episode.
    started: Array
    # Floats for each of `InfoReader.keys` that an env reported; NaN for the envs that did not.
    info: dict[str, Array]
    # Bools: the env failed and was replaced. It shows as truncated, but made no transition.
    # None if no env failed.
    crashed: Array | None = None
    # What a simulator logs, by name: a number, or one for each env, with NaN for those left out.
    terms: dict[str, Array] = field(default_factory=dict)
    # Bools: an episode has ended whose score would mislead, since a simulator's episodes were
    # staggered. None if there can be no such episode.
    unscored: Array | None = None
    # Bools: terminated or truncated.
    ended: Array = field(init=False)

    def __post_init__(self) -> None:
        self.ended = self.terminated | self.truncated

    @property
    def success(self) -> Array | None:
        """Each env's success flag, as a float; None if no env reported one."""
        return next((self.info[key] for key in SUCCESS_KEYS if key in self.info), None)

    def when_read(self, function: Callable[..., object], *others: Array) -> None:
        """Call `function` with this step and `others` as NumPy arrays; see system/readback.py.

        The observations of a tensor env are left out.
        """
        if isinstance(self.rewards, np.ndarray):
            function(self, *others)
            return

        def rebuild(fields: Array, info: Array, terms: Array, *rest: Array) -> None:
            read = fields.parts | {"info": info.parts, "terms": terms.parts}
            function(Step(next_observations=None, observations=None, **read), *rest)

        names = ("rewards", "terminated", "truncated", "started", "unscored")
        fields = {name: getattr(self, name) for name in names}
        when_read(rebuild, *map(ArrayDict, (fields, self.info, self.terms)), *others)


class NotRestorable(Exception):
    """Raised when the episodes under way cannot be saved or restored. The message says why."""


class Backend(ABC):
    """A set of envs that are stepped together.

    Observations and actions are batches, packed by a `Layout`: one array of [env, ...], or an
    ArrayDict of such arrays for a Dict or Tuple space.

    A subclass sets `name` and `env_name`, and implements `reset`, `step`, `restart` and `close`.
    With `state_dict` and `load_state_dict` as well, a resumed run continues its episodes.
    """

    # Its name in `env.backend`, or "vector" for the user's own vector env.
    name: str
    # Why it was chosen, for the run's header and run.json.
    reason = "set by env.backend"
    # The env's id, or the name of its class.
    env_name: str
    # How many envs it steps.
    num_envs: int
    # The spaces of one env.
    observation_space: Space
    action_space: Space
    # The parts of those spaces, which pack and unpack batches.
    observation_layout: Layout
    action_layout: Layout
    # The number of steps after which the env truncates an episode, if that is known.
    time_limit: int | None = None
    # Whether it is a batched simulator, of which a process has only one.
    is_simulator = False
    # Whether an env spends the step after its episode's end on the reset; see Step.
    idles = False
    # Whether a step keeps several CPUs busy, so that acting should keep to one thread.
    parallel = False
    # The torch device, if it takes and returns tensors; None for NumPy arrays.
    device: Any = None
    # The Gymnasium objects that it steps in this process, if any: a list of envs or a VectorEnv.
    envs: Any = None
    # Where the env keeps its action masks, which is known after the first reset.
    mask_reader: MaskReader
    # Bools of [env, entry]: the legal actions for the latest observations, or None without masks.
    # The next call may overwrite them.
    masks: Array | None = None
    # How many failures have been mended so far, out of `env.max_restarts`.
    restarts: int
    # After `load_state_dict`: why later episodes may differ from those of an unbroken run.
    doubt: str | None = None
    # What `training_envs` has done to the envs. A backend that replays episodes moves its clock.
    changes: ChangeLog

    def __init__(
        self, num_envs: int, observation_space: Space, action_space: Space, config: Config
    ) -> None:
        self.num_envs = num_envs
        self.observation_space, self.action_space = with_any_text(observation_space), action_space
        self.observation_layout = Layout(self.observation_space)
        self.action_layout = Layout(action_space)
        self.observation_layout.check_supported("observation")
        self.action_layout.check_supported("action")
        self.mask_reader = MaskReader(config.env.action_mask, action_space)
        self._packer = ObservationPacker(self.observation_layout, config.origin.warn_once)
        self._info_reader = InfoReader(config)
        self.restarts, self._max_restarts = 0, config.env.max_restarts
        self._failures: list[EnvError] = []
        self.changes, self._warn_once = ChangeLog(), config.origin.warn_once

    @property
    def is_on_gpu(self) -> bool:
        """Whether reading what it returns makes the host wait."""
        return self.device is not None and self.device.type == "cuda"

    @abstractmethod
    def reset(self, seed: int) -> Array:
        """Start a new episode in every env, and return the first observations.

        Where each env has its own random generator, env i is seeded with `seed + i`.
        """

    @abstractmethod
    def step(self, actions: Array) -> Step:
        """Play one action in every env."""

    @abstractmethod
    def restart(self, envs: Array) -> Array:
        """Start new episodes where `envs` is True, and return their first observations."""

    @abstractmethod
    def close(self) -> None:
        """Release the envs. It may be called more than once."""

    def begin_training(self, seed: int, mid_run: bool) -> None:  # noqa: B027
        """Take note that the last reset was for training, and perhaps stagger its episodes.

        `mid_run` says that the run has trained before, and has been evaluated or resumed since.
        """

    def state_dict(self) -> dict[str, Any]:
        """The data from which `load_state_dict` brings new envs to this point of their episodes."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        """Bring the envs back to a saved point of their episodes, or raise NotRestorable.

        Returns the observations at that point, or None if the envs cannot tell them.
        """
        raise NotRestorable(f"the {self.name} backend cannot save {self.env_name} in mid-episode")

    def answer(self, request: Request) -> dict[int, Answer]:
        """Carry out a request of `training_envs`, and return the answers by env."""
        raise PPOError(
            f"{request} needs envs that are Python objects, which those of the {self.name} backend "
            "are not. Set env.backend=sync or process."
        )

    def note_change(self, change: Change) -> None:
        """Record a request that has just changed the envs."""
        self.changes.add(change)

    def adopt_changes(self, log: ChangeLog, applied: int) -> None:
        """Take over a log. The envs have had its changes up to the number `applied`."""
        self.changes = log
        if log.latest > applied:
            self._warn_once(
                f"The {self.name} backend cannot repeat the earlier changes of the envs."
            )

    def spend_restart(self, error: EnvError) -> None:
        """Count a failure that is about to be mended, or raise it if no restart is left."""
        if self.restarts >= self._max_restarts:
            spent = f"All {self.restarts} restarts are spent" if self.restarts else "To carry on"
            error.__notes__ = [f"  {spent}: env.max_restarts replaces envs that fail."]
            raise error
        self.restarts += 1
        self._failures.append(error)

    def take_failures(self) -> list[EnvError]:
        """Return the failures that were mended since the last call."""
        failures, self._failures = self._failures, []
        return failures

    def _batch(self, observations: Any, count: int) -> Array:
        """Pack `count` observations into a batch, or raise if they do not fit the space."""
        return self._packer(observations, count)

    def _step_with_resets(
        self,
        next_observations: Array,
        rewards: Array,
        terminated: Array,
        truncated: Array,
        info: Any,
    ) -> Step:
        """Build the Step, and start the next episode in each env whose episode has ended."""
        step = Step(
            next_observations, rewards, terminated, truncated, next_observations, None, info
        )
        step.started = step.ended
        if any_true(step.ended):
            step.observations = copy(next_observations)
            step.observations[step.ended] = self._after_end(step.ended)
        return step

    def _after_end(self, envs: Array) -> Array:
        """The first observations of the episodes that follow those just ended."""
        return self.restart(envs)
