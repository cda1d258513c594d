"""Trying a non-finite update again, more gently."""

from collections.abc import Callable

from ppo.config.keys import PPOConfig
from ppo.errors import NonFiniteError, warn
from ppo.optim.learning_rate import LearningRates
from ppo.rollout.buffer import Rollout
from ppo.update.progress import Progress


def retry_on_nan(
    update: Callable[[Rollout], dict[str, float]],
    rollout: Rollout,
    learning_rates: LearningRates,
    settings: PPOConfig,
    progress: Progress,
) -> dict[str, float]:
    """Return `update(rollout)`, repeated at lower rates while `ppo.max_rollbacks` allows.

    An update that fails has undone itself, which is why it can be repeated.
    """
    before = progress.rollbacks
    while True:
        try:
            metrics = update(rollout)
        except NonFiniteError as error:
            if progress.rollbacks >= settings.max_rollbacks:
                if progress.rollbacks:
                    error.add_note(f"  rollbacks:    all {progress.rollbacks} are spent")
                raise
            progress.rollbacks += 1
            learning_rates.scale(settings.rollback_factor)
            warn(
                f"{str(error).splitlines()[0]} The update is undone, and repeated at "
                f"{settings.rollback_factor:g} times the learning rate (rollback "
                f"{progress.rollbacks} of {settings.max_rollbacks})."
            )
        else:
            if settings.max_rollbacks:
                return metrics | {"diagnostics/rollbacks": progress.rollbacks - before}
            return metrics
