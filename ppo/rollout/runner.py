"""Stepping the training envs, and keeping track of the episodes under way."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from ppo import arrays
from ppo.arrays import Array, is_finite
from ppo.config.keys import Config
from ppo.diagnostics.stuck import StuckDetector
from ppo.envs.backend import Backend, NotRestorable, Step
from ppo.envs.infos import LIVES_KEY
from ppo.errors import PPOError, warn
from ppo.rollout.step_check import check_masks, check_step, report_restarts, require_finite
from ppo.system.readback import unless_finite, when_any


class EnvRunner:
    """Steps the training envs and checks what they return. It knows nothing of the policy.

    `like` has a row per env. Arrays here are of its kind, which is the envs' own: NumPy arrays, or
    tensors on a simulator's device.
    """

    def __init__(self, envs: Backend, config: Config, like: Array) -> None:
        self._envs, self._config = envs, config
        self.env_steps = arrays.per_env(like, 0)  # each env's own count, over all its episodes
        self.observations: Array = None  # to act on next
        self.live: Array = None  # False where an env's next step is only a reset
        self._lives: Array = None  # as the latest step reported them
        # The collector reads and clears these two.
        self.stuck_count = 0
        self.env_seconds = 0.0
        self._warned_of_stuck = False
        self._truncates_stuck = config.env.stuck.action == "truncate"

    def begin(self, observations: Array) -> None:
        """Start from the observations of a reset of every env."""
        if not is_finite(observations):
            require_finite({"observation": observations}, self.env_steps, "the envs' reset")
        self._start_from(observations, arrays.per_env(observations, True))

    def step(self, actions: Array, explain: Callable[[], dict[str, Any]]) -> Step:
        """Play an action in each env. `explain()` gives what led to them, for a NaN report."""
        self.env_steps = steps = self.env_steps + self.live  # a check may yet read the old ones
        # A copy, since an env may keep or edit its action, and an engine may reuse the memory.
        actions = arrays.copy(actions if self._envs.device else arrays.to_numpy(actions))
        unless_finite(lambda: require_finite(explain(), steps, "collection"), actions)
        step = self._timed_step(actions)
        became_stuck = self._stuck.update(step.observations, step.started | step.ended)
        when_any(became_stuck, self._count_stuck, steps)
        if self._truncates_stuck and arrays.any_true(became_stuck):
            step = self._truncate(step, became_stuck)
        check_step(step, steps, "collection", explain)
        if self._envs.idles:
            self.live = step.started | ~step.ended
        self._accept(step.observations)
        return step

    def terminations(self, step: Step) -> Array:
        """Return where the return stops for learning: also at a lost life, if so configured."""
        if not self._config.env.terminal_on_life_loss:
            return step.terminated
        if LIVES_KEY not in step.info:
            if step.crashed is not None and step.crashed.all():
                self._lives = arrays.per_env(self._lives, 0.0)
                return step.terminated
            raise PPOError(f"env.terminal_on_life_loss needs info[{LIVES_KEY!r}] from the env.")
        lives = step.info[LIVES_KEY]
        lost = lives < self._lives
        self._lives = arrays.namespace(lives).where(step.ended, 0.0, lives)
        return step.terminated | lost

    def save_episodes(self) -> dict[str, Any]:
        """Return the data of the episodes under way, or raise NotRestorable."""
        return {
            "envs": self._envs.state_dict(),
            "live": self.live,
            "lives": self._lives,
            "unchanged": self._stuck.unchanged,
            "observations": self.observations,
            "masks": self._envs.masks,
        }

    def restore_episodes(self, state: dict[str, Any]) -> None:
        """Bring the envs back to the point of `save_episodes`, or raise NotRestorable."""
        envs, observations, like = self._envs, state["observations"], self.env_steps
        restored = envs.load_state_dict(state["envs"])
        if restored is not None and not arrays.equal(restored, observations):
            raise NotRestorable("the restored envs show other observations than were saved")
        if not arrays.equal(envs.masks, state["masks"]):
            raise NotRestorable("the restored envs have other masks than were saved")
        if envs.device:
            observations = arrays.to_device(observations, envs.device)
        self._start_from(observations, arrays.convert(state["live"], like, bool))
        self._lives = arrays.convert(state["lives"], like, float)
        self._stuck.unchanged = arrays.convert(state["unchanged"], like, int)

    def _timed_step(self, actions: Array) -> Step:
        began = time.perf_counter()
        step = self._envs.step(actions)
        self.env_seconds += time.perf_counter() - began
        return step

    def _start_from(self, observations: Array, live: Array) -> None:
        self.live = live
        self._lives = arrays.per_env(observations, 0.0)
        self._stuck = StuckDetector(observations, self._config.env.stuck.patience)
        self._accept(observations)

    def _accept(self, observations: Array) -> None:
        """Take the observations to act on next, and check the masks that go with them."""
        self.observations = observations
        report_restarts(self._envs, self._config)
        if self._envs.masks is not None:
            check_masks(self._envs, self.live, self.env_steps + 1, "collection")

    def _truncate(self, step: Step, stuck: Array) -> Step:
        """End the episodes of the envs that became stuck, and begin new ones."""
        observations = arrays.copy(step.observations)
        observations[stuck] = self._envs.restart(stuck)
        self._stuck.restart(observations, stuck)
        truncated, started = step.truncated | stuck, step.started | stuck
        return dataclasses.replace(
            step, observations=observations, truncated=truncated, started=started
        )

    def _count_stuck(self, stuck: Array, steps: Array) -> None:
        """Count the envs that became stuck, and warn once unless their episodes are truncated."""
        self.stuck_count += int(stuck.sum())
        if not self._warned_of_stuck and not self._truncates_stuck:
            self._warned_of_stuck = True
            env = stuck.tolist().index(True)
            warn(
                f"The observation of env {env} has not changed for {self._stuck.patience} steps, "
                f"up to its step {int(steps[env])}. Further cases are only counted, in "
                "diagnostics/stuck. To end such episodes, set env.stuck.action=truncate; if "
                "standing still is normal here, raise env.stuck.patience."
            )
