"""Learning-rate schedulers, in torch's form."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR, LRScheduler

from ppo.config.keys import Config
from ppo.config.schedule_keys import ScheduleConfig, ScheduleLike, as_mapping, parse_schedule
from ppo.errors import ConfigError, warn
from ppo.optim.kl_budget import next_rate_factor
from ppo.optim.scheduler import Scheduler, log_change

_DEVICE_KEYS = {"fused", "capturable", "foreach"}  # of a parameter group
_RATE_KEYS = {"lr", "initial_lr", "lr_scale", "kl_factor"}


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
            Scheduler(as_mapping(group_schedule).model_copy(update={"verbose": False}), iterations)
            for group_schedule in schedules_by_group(optimizer, schedule, value_schedule)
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
    for group, group_schedule in zip(optimizer.param_groups, schedules, strict=True):
        rate = as_mapping(group_schedule).initial_value * group.get("lr_scale", 1.0)
        group.pop("initial_lr", None)
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate
    if not any(isinstance(parsed, ScheduleConfig) for parsed in schedules):
        return None
    mappings = [as_mapping(parsed) for parsed in schedules]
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
        for group_scheduler in scheduler.schedulers:
            group_scheduler.seek(iteration)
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
    """Return the schedule that each of the optimizer's groups follows."""
    policy = parse_schedule(schedule)
    value = policy if value_schedule is None else parse_schedule(value_schedule)
    return [value if group.get("name") == "value" else policy for group in optimizer.param_groups]


class LearningRates:
    """Steps, reports and restores the rates of a run's optimizer, with any kind of scheduler."""

    def __init__(self, config: Config, optimizer: Optimizer) -> None:
        schedule, value_schedule = config.ppo.learning_rate, config.ppo.value_learning_rate
        schedules = map(as_mapping, schedules_by_group(optimizer, schedule, value_schedule))
        self._optimizer, self._config = optimizer, config
        self._reported: dict[str, int] = {}  # the first group that follows each schedule
        self._verbose: set[str] = set()
        for index, mapping in enumerate(schedules):
            group = optimizer.param_groups[index]
            name = "value_learning_rate" if group.get("name") == "value" else "learning_rate"
            self._reported.setdefault(name, index)
            if mapping.verbose:
                self._verbose.add(name)
            # A subclass that gave a group its own rate keeps it; the schedule gives the shape.
            rate, peak = float(group["lr"]), mapping.peak_value
            if peak and not math.isclose(rate, peak, rel_tol=1e-6):
                group.setdefault("lr_scale", rate / peak)
        if value_schedule is not None and "value_learning_rate" not in self._reported:
            message = 'has no effect: the optimizer has no parameter group with "name": "value"'
            raise ConfigError(message, "ppo.value_learning_rate")
        self._warmup = config.handover.critic_warmup
        if self._warmup and "value_learning_rate" not in self._reported:
            self._warmup = 0
            warn(
                "The critic gets no warm-up, since the optimizer has no parameter group with "
                '"name": "value". Set handover.critic_warmup=0 to accept that.'
            )
        self._policy_factor = 1.0  # of the latest update
        self.scheduler = get_lr_scheduler(optimizer, schedule, config.iterations, value_schedule)
        self.values = self._read()

    def _read(self) -> dict[str, float]:
        groups = self._optimizer.param_groups
        return {name: float(groups[index]["lr"]) for name, index in self._reported.items()}

    @contextmanager
    def warming_up(self, steps: int) -> Iterator[None]:
        """Lower the policy's rates for the update at `steps`, as `handover.critic_warmup` asks."""
        # 0 up to the end of the warm-up, and then rising to 1 at twice that.
        self._policy_factor = min(max(steps / self._warmup - 1, 0), 1) if self._warmup else 1.0
        groups = self._optimizer.param_groups if self._policy_factor < 1 else []
        lowered = [(group, group["lr"]) for group in groups if group.get("name") != "value"]
        for group, rate in lowered:
            group["lr"] = rate * self._policy_factor
        try:
            yield
        finally:
            for group, rate in lowered:
                group["lr"] = rate

    def step(self, kl: float) -> None:
        """Advance the rates by one iteration, whose update had this KL."""
        if self._config.ppo.kl_budget is not None:
            self._keep_to_budget(kl, self._config.ppo.kl_budget)
        if self.scheduler is None:
            return
        if isinstance(self.scheduler, CustomLRScheduler):
            # An adaptive rate must not soar on a warm-up's small KL. It stays as it is on a NaN.
            self.scheduler.step(kl=kl if self._policy_factor == 1 else math.nan)
        else:
            self.scheduler.step()
        before, self.values = self.values, self._read()
        for name in sorted(self._verbose):
            log_change(name, self.scheduler.last_epoch, before[name], self.values[name])

    def _keep_to_budget(self, kl: float, budget: float) -> None:
        """Scale the policy's rates towards a KL of `budget`, which falls with their schedule."""
        peak, _ = self._config.initial_learning_rates
        for index, group in enumerate(self._optimizer.param_groups):
            # "lr" and "lr_scale" both contain the group's "kl_factor", so their ratio does not.
            peak_rate = peak * group.get("lr_scale", 1.0)
            if group.get("name") != "value" and peak_rate and group["lr"]:
                schedule_fraction = min(float(group["lr"]) / peak_rate, 1.0)
                before = group.get("kl_factor", 1.0)
                group["kl_factor"] = next_rate_factor(before, kl, budget * schedule_fraction)
                self._scale_group(index, group["kl_factor"] / before)

    def metrics(self) -> dict[str, float]:
        rates = self._read()
        if "learning_rate" in rates:
            rates["learning_rate"] *= self._policy_factor
        return {f"schedule/{name}": value for name, value in rates.items()}

    def state_dict(self) -> dict[str, Any] | None:
        return None if self.scheduler is None else self.scheduler.state_dict()

    def load(
        self, optimizer_state: dict[str, Any], scheduler_state: Any, before: Config, iteration: int
    ) -> None:
        """Restore the optimizer and its rates, which were saved under the config `before`."""
        now, groups = self._config, self._optimizer.param_groups
        same = _rate_schedules(now) == _rate_schedules(before)
        kept = _DEVICE_KEYS if same else _DEVICE_KEYS | _RATE_KEYS
        try:
            merged = [
                {k: v for k, v in saved.items() if k not in kept}
                | {k: v for k, v in current.items() if k in kept}
                for saved, current in zip(optimizer_state["param_groups"], groups, strict=True)
            ]
            self._optimizer.load_state_dict(optimizer_state | {"param_groups": merged})
        except ValueError as error:
            raise ConfigError(f"the saved optimizer does not fit this agent's: {error}") from None
        if self.scheduler is not None:
            if same:
                self.scheduler.load_state_dict(scheduler_state)
            moved = now.iterations != before.iterations or self.scheduler.last_epoch != iteration
            if moved or not same:
                seek(self.scheduler, iteration)
        self.values = self._read()

    def scale(self, factor: float) -> None:
        """Multiply the rates, now and at every later point of their schedules."""
        for index in range(len(self._optimizer.param_groups)):
            self._scale_group(index, factor)
        self.values = self._read()

    def _scale_group(self, index: int, factor: float) -> None:
        group = self._optimizer.param_groups[index]
        group["lr"] *= factor
        group["lr_scale"] = group.get("lr_scale", 1.0) * factor
        if self.scheduler is not None and index < len(self.scheduler.base_lrs):
            self.scheduler.base_lrs[index] = self.scheduler.base_lrs[index] * factor


def _rate_schedules(config: Config) -> Any:
    return config.ppo.model_dump(include={"learning_rate", "value_learning_rate", "kl_budget"})
