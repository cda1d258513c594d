"""A value as a function of the iteration count."""

import math
from typing import Any

from ppo.config.schedule_keys import (
    ScheduleLike,
    as_mapping,
    interpolate,
    is_trainable,
    parse_schedule,
)
from ppo.errors import ConfigError

_DEFAULT_EXPONENTIAL_RATE = 0.9
_DEFAULT_TARGET_KL = 0.01
_DEFAULT_MAX_ADAPTIVE_RATE = 1e-2
_ADAPTIVE_FACTOR = 1.5


class Scheduler:
    """Follows one schedule: read `value`, and call `step` after each iteration.

    `iterations` is the default of `decay_steps`. `floor` bounds a decay that has no positive
    `min_value` of its own, and `name` labels the lines that `verbose` prints.
    """

    def __init__(
        self,
        schedule: ScheduleLike,
        iterations: int | None = None,
        *,
        name: str = "value",
        floor: float = 0.0,
    ) -> None:
        self.schedule = as_mapping(parse_schedule(schedule))
        self.name = name
        self.iteration = 0
        self.value = self.schedule.initial_value
        self._floor = self.schedule.min_value or min(floor, self.value)
        self._decay_steps = self.schedule.decay_steps or iterations or 0
        needs_length = self.schedule.decay_type in ("linear", "cosine", "piecewise")
        if needs_length and self.schedule.rate is None and self._decay_steps < 1:
            raise ConfigError(
                f"a {self.schedule.decay_type} decay needs decay_steps, or the run's iterations"
            )

    @property
    def is_trainable(self) -> bool:
        return is_trainable(self.schedule)

    def value_at(self, iteration: int) -> float:
        """Return the value after `iteration` steps; a trainable or adaptive one as it is now."""
        schedule, steps = self.schedule, self._decay_steps
        start, end, rate = schedule.initial_value, schedule.min_value or 0.0, schedule.rate
        if schedule.points is not None:
            return interpolate(schedule.points, iteration / steps)
        if schedule.decay_type == "linear":
            drop = (start - end) * (iteration / steps) if rate is None else rate * iteration
            value = start - drop
        elif schedule.decay_type == "exponential":
            if rate is None and end > 0 and schedule.decay_steps:
                rate = (end / start) ** (1 / steps)
            value = start * (rate or _DEFAULT_EXPONENTIAL_RATE) ** iteration
        elif schedule.decay_type == "cosine":
            value = end + (start - end) * (1 + math.cos(math.pi * min(iteration / steps, 1))) / 2
        else:
            return self.value
        return max(self._floor, value)

    def step(self, kl: float | None = None) -> float:
        """Advance by one iteration and return the new value. An adaptive schedule needs `kl`."""
        adaptive = self.schedule.decay_type == "adaptive"
        value = self._adapt(kl) if adaptive else self.value_at(self.iteration + 1)
        self.iteration += 1
        if self.schedule.verbose:
            log_change(self.name, self.iteration, self.value, value)
        self.value = value
        return value

    def seek(self, iteration: int) -> None:
        """Go to where `iteration` steps lead. An adaptive value stays as it is."""
        self.iteration, self.value = iteration, self.value_at(iteration)

    def _adapt(self, kl: float | None) -> float:
        if kl is None:
            raise ValueError("an adaptive schedule needs the update's KL: call step(kl=...)")
        schedule = self.schedule
        target = schedule.target_kl or _DEFAULT_TARGET_KL
        if kl > 2 * target:
            return max(self._floor, self.value / _ADAPTIVE_FACTOR)
        if kl < target / 2:
            ceiling = schedule.max_value or max(_DEFAULT_MAX_ADAPTIVE_RATE, schedule.initial_value)
            return min(ceiling, self.value * _ADAPTIVE_FACTOR)
        return self.value

    def state_dict(self) -> dict[str, Any]:
        return {"iteration": self.iteration, "value": self.value}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.iteration, self.value = state["iteration"], state["value"]


def log_change(name: str, iteration: int, old: float, new: float) -> None:
    """Print the line of a `verbose` schedule, if its value has changed."""
    if new != old:
        print(f"{name}: {old:.6g} -> {new:.6g} after iteration {iteration}")


def get_scheduler(
    schedule: ScheduleLike, iterations: int | None = None, *, name: str = "value"
) -> Scheduler:
    """Return the Scheduler for a number or a mapping. One named "std" never decays to 0."""
    return Scheduler(schedule, iterations, name=name, floor=0.01 if name == "std" else 0.0)
