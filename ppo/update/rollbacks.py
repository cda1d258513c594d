"""Trying a non-finite update again, more gently."""

from typing import TYPE_CHECKING

from ppo.errors import NonFiniteError, warn
from ppo.rollout.buffer import Rollout

if TYPE_CHECKING:
    from ppo.trainer import PPO


class Rollbacks:
    def __init__(self, agent: "PPO") -> None:
        self._agent = agent
        self.count = 0  # over the whole run

    def update(self, rollout: Rollout) -> dict[str, float]:
        """The agent's update. One that fails has undone itself, and so can be repeated."""
        settings, before = self._agent.config.ppo, self.count
        while True:
            try:
                metrics = self._agent.update(rollout)
            except NonFiniteError as error:
                if self.count >= settings.max_rollbacks:
                    if self.count:
                        error.add_note(f"  rollbacks:    all {self.count} are spent")
                    raise
                self.count += 1
                self._agent.learning_rates.scale(settings.rollback_factor)
                warn(
                    f"{str(error).splitlines()[0]} The update is undone, and repeated at "
                    f"{settings.rollback_factor:g} times the learning rate (rollback {self.count} "
                    f"of {settings.max_rollbacks})."
                )
            else:
                counted = {"diagnostics/rollbacks": self.count - before}
                return metrics | counted if settings.max_rollbacks else metrics
