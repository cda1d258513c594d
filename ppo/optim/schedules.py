"""All the schedules of a run, stepped together."""

import math
from typing import Any

import torch
from torch.optim import Optimizer

from ppo.config.schedule import as_mapping, schedule_names
from ppo.config.schema import Config, Options
from ppo.errors import ConfigError
from ppo.optim.learning_rate import CustomLRScheduler, get_lr_scheduler, schedules_by_group, seek
from ppo.optim.scheduler import get_scheduler, log_change

_BUILT_IN = ("learning_rate", "value_learning_rate", "clip", "entropy_coef", "std")
_DEVICE_KEYS = {"fused", "capturable", "foreach"}  # of a parameter group
_RATE_KEYS = {"lr", "initial_lr", "lr_scale"}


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


class LearningRates:
    """The rates of a run's optimizer, whichever kind of scheduler moves them."""

    def __init__(self, config: Config, optimizer: Optimizer) -> None:
        schedule, value_schedule = config.ppo.learning_rate, config.ppo.value_learning_rate
        schedules = map(as_mapping, schedules_by_group(optimizer, schedule, value_schedule))
        self._optimizer, self._config = optimizer, config
        self._reported: dict[str, int] = {}  # the first group that follows each schedule
        self._verbose: set[str] = set()
        for index, each in enumerate(schedules):
            group = optimizer.param_groups[index]
            name = "value_learning_rate" if group.get("name") == "value" else "learning_rate"
            self._reported.setdefault(name, index)
            if each.verbose:
                self._verbose.add(name)
            # A subclass that gave a group its own rate keeps it; the schedule gives the shape.
            rate = float(group["lr"])
            if each.initial_value and not math.isclose(rate, each.initial_value, rel_tol=1e-6):
                group.setdefault("lr_scale", rate / each.initial_value)
        if value_schedule is not None and "value_learning_rate" not in self._reported:
            message = 'has no effect: the optimizer has no parameter group with "name": "value"'
            raise ConfigError(message, "ppo.value_learning_rate")
        self.scheduler = get_lr_scheduler(optimizer, schedule, config.iterations, value_schedule)
        self.values = self._read()

    def _read(self) -> dict[str, float]:
        groups = self._optimizer.param_groups
        return {name: float(groups[index]["lr"]) for name, index in self._reported.items()}

    def step(self, kl: float) -> None:
        if self.scheduler is None:
            return
        if isinstance(self.scheduler, CustomLRScheduler):
            self.scheduler.step(kl=kl)
        else:
            self.scheduler.step()
        before, self.values = self.values, self._read()
        for name in sorted(self._verbose):
            log_change(name, self.scheduler.last_epoch, before[name], self.values[name])

    def metrics(self) -> dict[str, float]:
        return {f"schedule/{name}": value for name, value in self._read().items()}

    def state_dict(self) -> dict[str, Any] | None:
        return None if self.scheduler is None else self.scheduler.state_dict()

    def load(self, optimizer: dict[str, Any], state: Any, before: Config, iteration: int) -> None:
        """Restore the optimizer and its rates, which were saved under the config `before`."""
        now, groups = self._config, self._optimizer.param_groups
        same = _rate_schedules(now) == _rate_schedules(before)
        kept = _DEVICE_KEYS if same else _DEVICE_KEYS | _RATE_KEYS
        try:
            merged = [
                {k: v for k, v in saved.items() if k not in kept}
                | {k: v for k, v in own.items() if k in kept}
                for saved, own in zip(optimizer["param_groups"], groups, strict=True)
            ]
            self._optimizer.load_state_dict(optimizer | {"param_groups": merged})
        except ValueError as error:
            raise ConfigError(f"the saved optimizer does not fit this agent's: {error}") from None
        if self.scheduler is not None:
            if same:
                self.scheduler.load_state_dict(state)
            moved = now.iterations != before.iterations or self.scheduler.last_epoch != iteration
            if moved or not same:
                seek(self.scheduler, iteration)
        self.values = self._read()

    def scale(self, factor: float) -> None:
        """Multiply the rates, now and at every later point of their schedules."""
        for group in self._optimizer.param_groups:
            group["lr"] *= factor
            group["lr_scale"] = group.get("lr_scale", 1.0) * factor
        if self.scheduler is not None:
            self.scheduler.base_lrs = [rate * factor for rate in self.scheduler.base_lrs]
        self.values = self._read()


def _rate_schedules(config: Config) -> Any:
    return config.ppo.model_dump(include={"learning_rate", "value_learning_rate"})
