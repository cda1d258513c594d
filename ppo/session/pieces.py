"""Training in pieces: how far each call of `train` goes, and what is kept between two calls."""

import math
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from ppo.config.scalars import CountOrZero
from ppo.errors import ConfigError, warn
from ppo.system.seeding import random_states, set_random_states
from ppo.update.progress import Progress

_STEPS: TypeAdapter[int] = TypeAdapter(CountOrZero)


class Pieces:
    """Adds up the steps that have been asked for.

    Training takes whole rollouts. What one piece takes too much, the next takes less, so that
    pieces end where a single call for their sum would. `total_steps` gives the run's length.
    """

    def __init__(self, progress: Progress, total_steps: Callable[[], int]) -> None:
        self._progress, self._total = progress, total_steps
        self._goal: float = progress.steps
        self._warned_of_end = False

    @property
    def is_run_over(self) -> bool:
        return self._progress.steps >= self._total() or self._progress.stopping

    @property
    def is_piece_over(self) -> bool:
        return self.is_run_over or self._progress.steps >= self._goal

    def add(self, steps: Any) -> None:
        """Ask for so many more steps, or with None for all that are left."""
        if steps is None:
            self._goal = math.inf
            return
        try:
            self._goal += _STEPS.validate_python(steps)
        except ValueError:
            raise ConfigError(f"steps is a whole number, 0 or more, not {steps!r:.80}") from None
        if self._progress.stopping:
            self._warn_of_end(f"The run was stopped at step {self._progress.steps:,}")
        elif self._goal > self._total():
            self._warn_of_end(f"The run ends at ppo.total_steps ({self._total():,})")

    def cut_short(self) -> None:
        """Give up the rest of the piece under way."""
        self._goal = min(self._goal, self._progress.steps)

    def _warn_of_end(self, end: str) -> None:
        if not self._warned_of_end:
            self._warned_of_end = True
            warn(
                f"{end}, and train(steps=...) does not go beyond that. For a longer run, close the "
                'agent, and go on with PPO.resume(agent.run_dir, {"ppo.total_steps": ...}).'
            )


class Interludes:
    """Keeps the run's global random states apart from those of the script between its pieces."""

    def __init__(self) -> None:
        self._waiting = random_states()

    def swap_random_states(self) -> None:
        """Go from the run's states to the script's, or back."""
        current = random_states()
        set_random_states(self._waiting)
        self._waiting = current
