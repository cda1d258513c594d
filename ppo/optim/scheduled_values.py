"""All the schedules of a run, stepped together."""

from collections.abc import Iterable
from typing import Any, cast

import torch

from ppo.config.critic_keys import weight_name
from ppo.config.keys import Config, Options
from ppo.config.schedule_keys import schedule_names
from ppo.errors import ConfigError, did_you_mean, warn
from ppo.optim.scheduler import get_scheduler

_BUILT_IN = ("learning_rate", "value_learning_rate", "clip", "entropy_coef", "std")


class ScheduledValues(dict[str, torch.Tensor]):
    """Holds each scheduled value by name, in a device tensor that it only changes in place."""

    def __init__(self, config: Config, options: Options, device: torch.device) -> None:
        schedules = {"clip": config.ppo.clip, "entropy_coef": config.ppo.entropy_coef}
        if config.ppo.std is not None:
            schedules["std"] = config.ppo.std
        for name, critic in config.ppo.critics.items():
            schedules[weight_name(name)] = critic.weight
        for name in schedule_names(type(options)):
            if name in _BUILT_IN or name in schedules:
                raise ConfigError("ppo has a schedule of this name", f"options.{name}")
            if getattr(options, name) is not None:
                schedules[name] = getattr(options, name)
        schedulers = (get_scheduler(s, config.iterations, name=n) for n, s in schedules.items())
        self.iteration = 0
        self.schedulers = {s.name: s for s in schedulers if not s.is_trainable}
        for name, scheduler in self.schedulers.items():
            self[name] = torch.tensor(scheduler.value, device=device)
        # A NumPy view shows every write at once, and reading it is no tensor operation.
        self._zeros = {
            name: (tensor, tensor.data_ptr(), tensor.numpy())
            for name, tensor in self.items()
            if tensor.is_cpu and self.schedulers[name].value == 0
        }

    def __setitem__(self, name: str, value: torch.Tensor | float) -> None:
        """Store a tensor, or write a number into the tensor that is there."""
        if name in self.schedulers and not isinstance(value, torch.Tensor):
            self[name].detach().fill_(float(value))
            return
        if name not in self and not isinstance(value, torch.Tensor):
            warn(
                f"ppo does not read self.scheduled[{name!r}].{did_you_mean(name, self.schedulers)} "
                f"It reads: {', '.join(self.schedulers)}."
            )
        super().__setitem__(name, cast(torch.Tensor, value))

    def step(self) -> None:
        """Advance every schedule by one iteration."""
        self.iteration += 1
        for name, scheduler in self.schedulers.items():
            before = scheduler.value
            scheduler.step()
            if scheduler.value != before:  # otherwise, what a hook wrote stays
                self[name].fill_(scheduler.value)

    def is_zero(self, name: str) -> bool:
        """Return whether a value has always been 0, so that its loss term can be left out.

        On a GPU the answer is always no, since finding out would mean waiting for the device.
        """
        if name not in self._zeros:
            return False
        tensor, address, view = self._zeros[name]
        is_same = self[name] is tensor and tensor.data_ptr() == address
        if is_same and not tensor.requires_grad and view.item() == 0:
            return True
        del self._zeros[name]  # for good, so that a fast step is rebuilt only once
        return False

    def zeros(self) -> list[str]:
        """Return the names for which `is_zero` holds, which a recorded step takes for granted."""
        return [name for name in list(self._zeros) if self.is_zero(name)]

    def note_writes(self, storages: Iterable[torch.UntypedStorage]) -> None:
        """Stop taking for 0 the values that a recorded step writes to, whatever it wrote so far."""
        written = {storage.data_ptr() for storage in storages}
        self._zeros = {
            name: (tensor, address, view)
            for name, (tensor, address, view) in self._zeros.items()
            if address not in written
        }

    def metrics(self) -> dict[str, float]:
        return {f"schedule/{name}": scheduler.value for name, scheduler in self.schedulers.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: scheduler.state_dict() | {"in_use": self[name].item()}
            for name, scheduler in self.schedulers.items()
        }

    def load_state_dict(self, state: dict[str, Any], iteration: int) -> None:
        """Go to an iteration. A value that a hook wrote is kept, unless its schedule is new."""
        self.iteration = iteration
        for name, scheduler in self.schedulers.items():
            scheduler.seek(iteration)
            saved, value = state.get(name, {}), scheduler.value
            if saved.get("value") == value:
                value = saved.get("in_use", value)
            self[name].detach().fill_(value)
