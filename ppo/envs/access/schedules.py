"""Setting attributes of the training envs by `env.schedules`."""

from ppo.config.keys import Config
from ppo.envs.access.training_envs import TrainingEnvs
from ppo.errors import ConfigError, EnvError, PPOError
from ppo.optim.scheduler import Scheduler, log_change


class EnvSchedules:
    """Gives each scheduled attribute its value. That depends on the iteration alone."""

    def __init__(self, config: Config, envs: TrainingEnvs) -> None:
        self._envs = envs
        self._schedulers = {
            name: Scheduler(schedule, config.iterations)
            for name, schedule in config.env.schedules.items()
        }
        self._values: dict[str, float] = {}

    def apply(self, iteration: int) -> None:
        """Set the values that follow so many steps of the schedules."""
        for name, scheduler in self._schedulers.items():
            value = scheduler.value_at(iteration)
            if scheduler.schedule.integer:
                value = int(value + 0.5) if value > 0 else -int(0.5 - value)
            try:
                self._envs.set_attr(name, value)
            except EnvError:
                raise
            except PPOError as error:
                raise ConfigError(str(error), f"env.schedules.{name}") from error.__cause__
            if scheduler.schedule.verbose:
                log_change(name, iteration, self._values.get(name, value), value)
            self._values[name] = value

    def metrics(self) -> dict[str, float]:
        return {f"schedule/env/{name}": value for name, value in self._values.items()}
