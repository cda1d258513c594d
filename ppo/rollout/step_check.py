"""The checks that every env step passes, in training and in evaluation."""

from collections.abc import Callable
from typing import Any

from ppo.arrays import Array, any_true, convert, is_finite
from ppo.config.keys import Config
from ppo.diagnostics.nan_report import nan_error
from ppo.envs.backend import Backend, Step
from ppo.errors import PPOError, warn


def check_step(
    step: Step, steps: Array, during: str, context: Callable[[], dict[str, Any]] = dict
) -> None:
    """Raise NonFiniteError for a bad observation or reward. `context()` goes into the report."""
    fresh = step.observations is step.next_observations or is_finite(step.observations)
    if is_finite(step.next_observations) and is_finite(step.rewards) and fresh:
        return
    quantities = {
        "observation": step.next_observations,
        "reward": step.rewards,
        "observation/after reset": step.observations,
    }
    require_finite(quantities | context(), steps, during)


def check_masks(envs: Backend, live: Array, steps: Array, during: str) -> None:
    """Raise PPOError if a `live` env has no legal action for its step number `steps`."""
    masks = convert(envs.masks, live, bool)
    if any_true(empty := envs.mask_reader.format.allows_nothing(masks) & live):
        env = empty.tolist().index(True)
        raise PPOError(
            f"The action mask of env {env} allows nothing at its step {int(steps[env])}, during "
            f"{during}. End the episode when no action is left, or give it a way to pass."
        )


def report_restarts(envs: Backend, config: Config) -> None:
    """Warn of each env that has failed and been replaced since the last call."""
    failures = envs.take_failures() if envs.restarts else []
    for number, failure in enumerate(failures, envs.restarts - len(failures) + 1):
        warn(f"{failure}\nIt has been replaced: restart {number} of {config.env.max_restarts}.")


def require_finite(quantities: dict[str, Array], steps: Array, during: str) -> None:
    """Raise NonFiniteError, with a report, if any of the named quantities is not finite."""
    if error := nan_error(quantities, steps=steps, during=during):
        raise error
