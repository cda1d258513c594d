"""Learning-rate schedulers, in torch's form."""

import warnings
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR, LRScheduler

from ppo.config.schedule import ScheduleConfig, ScheduleLike, as_mapping, parse_schedule
from ppo.optim.scheduler import Scheduler


class CustomLRScheduler(LRScheduler):
    """Runs any schedule on an optimizer's rates.

    A group named "value" follows `value_schedule` if one is given. A group's "lr_scale", if it
    has one, multiplies its rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedule: ScheduleLike,
        iterations: int | None = None,
        value_schedule: ScheduleLike | None = None,
    ) -> None:
        self.schedulers = [
            # The trainer reports rate changes itself, since torch's schedulers cannot.
            Scheduler(as_mapping(each).model_copy(update={"verbose": False}), iterations)
            for each in schedules_by_group(optimizer, schedule, value_schedule)
        ]
        super().__init__(optimizer)

    def step(self, epoch: int | None = None, *, kl: float | None = None) -> None:
        """Advance by one iteration. An adaptive schedule needs the update's `kl`."""
        if epoch is not None:
            raise TypeError("step() takes no epoch; pass a KL as step(kl=...)")
        if self.last_epoch >= 0:  # torch's constructor calls step() once to set the first rates
            for scheduler in self.schedulers:
                scheduler.step(kl)
        super().step()

    def get_lr(self) -> list[float | torch.Tensor]:
        groups = zip(self.optimizer.param_groups, self.schedulers, strict=True)
        return [scheduler.value * group.get("lr_scale", 1.0) for group, scheduler in groups]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"schedulers": [s.state_dict() for s in self.schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"schedulers": self.schedulers})
        for scheduler, state in zip(self.schedulers, state_dict["schedulers"], strict=True):
            scheduler.load_state_dict(state)


def get_lr_scheduler(
    optimizer: Optimizer,
    schedule: ScheduleLike,
    iterations: int | None = None,
    value_schedule: ScheduleLike | None = None,
) -> LRScheduler | None:
    """Set the optimizer's rates to their initial values, and return what anneals them.

    That is None for a number, `LambdaLR` for a plain linear decay, `ExponentialLR` for a plain
    exponential one, and otherwise a `CustomLRScheduler`.
    """
    schedules = schedules_by_group(optimizer, schedule, value_schedule)
    for group, each in zip(optimizer.param_groups, schedules, strict=True):
        rate = as_mapping(each).initial_value * group.get("lr_scale", 1.0)
        group.pop("initial_lr", None)
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate
    if not any(isinstance(each, ScheduleConfig) for each in schedules):
        return None
    mappings = [as_mapping(each) for each in schedules]
    plain = all(m.min_value is m.decay_steps is m.decay_rate is None for m in mappings)
    if plain and len({(m.decay_type, m.decay_factor) for m in mappings}) == 1:
        factor = Scheduler(
            mappings[0].model_copy(update={"initial_value": 1.0, "max_value": None}), iterations
        )
        if mappings[0].decay_type == "linear":
            # A lambda, since LambdaLR would put a bound method's attributes in its state_dict.
            return LambdaLR(optimizer, lambda iteration: factor.value_at(iteration))
        if mappings[0].decay_type == "exponential":
            return ExponentialLR(optimizer, gamma=factor.value_at(1))
    return CustomLRScheduler(optimizer, schedule, iterations, value_schedule)


def seek(scheduler: LRScheduler, iteration: int) -> None:
    """Put a scheduler of `get_lr_scheduler`, and its rates, where `iteration` steps lead."""
    scheduler.last_epoch = iteration
    if isinstance(scheduler, CustomLRScheduler):
        for each in scheduler.schedulers:
            each.seek(iteration)
    if isinstance(scheduler, ExponentialLR):  # whose get_lr goes from the rate before
        rates = [rate * scheduler.gamma**iteration for rate in scheduler.base_lrs]
    else:
        with warnings.catch_warnings(action="ignore"):  # about get_lr outside of step
            rates = scheduler.get_lr()
    for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


def schedules_by_group(
    optimizer: Optimizer, schedule: ScheduleLike, value_schedule: ScheduleLike | None
) -> list[float | ScheduleConfig]:
    """The schedule that each of the optimizer's groups follows."""
    policy = parse_schedule(schedule)
    value = policy if value_schedule is None else parse_schedule(value_schedule)
    return [value if group.get("name") == "value" else policy for group in optimizer.param_groups]
