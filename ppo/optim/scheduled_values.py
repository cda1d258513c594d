"""All the schedules of a run, stepped together."""

from typing import Any

import torch

from ppo.config.keys import Config, Options
from ppo.config.schedule_keys import schedule_names
from ppo.errors import ConfigError
from ppo.optim.scheduler import get_scheduler

_BUILT_IN = ("learning_rate", "value_learning_rate", "clip", "entropy_coef", "std")


class ScheduledValues(dict[str, torch.Tensor]):
    """Each scheduled value by name, in a device tensor that is only ever changed in place."""

    def __init__(self, config: Config, options: Options, device: torch.device) -> None:
        schedules = {"clip": config.ppo.clip, "entropy_coef": config.ppo.entropy_coef}
        if config.ppo.std is not None:
            schedules["std"] = config.ppo.std
        for name in schedule_names(type(options)):
            if name in _BUILT_IN:
                raise ConfigError("ppo has a schedule of this name", f"options.{name}")
            if getattr(options, name) is not None:
                schedules[name] = getattr(options, name)
        schedulers = (get_scheduler(s, config.iterations, name=n) for n, s in schedules.items())
        self.iteration = 0
        self.schedulers = {each.name: each for each in schedulers if not each.is_trainable}
        for name, scheduler in self.schedulers.items():
            self[name] = torch.tensor(scheduler.value, device=device)
        self._zeros = {name: self[name] for name, s in self.schedulers.items() if s.value == 0}

    def step(self) -> None:
        self.iteration += 1
        for name, scheduler in self.schedulers.items():
            if scheduler.value != scheduler.step():
                self[name].fill_(scheduler.value)

    def is_zero(self, name: str) -> bool:
        """Whether a value began as 0 and nobody has written to it, without reading the device."""
        return self[name] is self._zeros.get(name) and self[name]._version == 0

    def metrics(self) -> dict[str, float]:
        return {f"schedule/{name}": each.value for name, each in self.schedulers.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: each.state_dict() | {"in_use": self[name].item()}
            for name, each in self.schedulers.items()
        }

    def load_state_dict(self, state: dict[str, Any], iteration: int) -> None:
        """The schedules may have changed since. If not, what a hook wrote over a value is kept."""
        self.iteration = iteration
        for name, scheduler in self.schedulers.items():
            scheduler.seek(iteration)
            saved, value = state.get(name, {}), scheduler.value
            if saved.get("value") == value:
                value = saved.get("in_use", value)
            if self[name] != value:  # see is_zero
                self[name].fill_(value)
