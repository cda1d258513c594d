"""The checks that every env step passes, in training and in evaluation."""

from collections.abc import Callable, Sequence
from typing import Any

from ppo.arrays import Array, named
from ppo.config.keys import Config
from ppo.diagnostics.nan_report import nan_error
from ppo.envs.backend import Backend, Step
from ppo.errors import PPOError, warn
from ppo.system.readback import unless_finite, when_any

_BYTES_HELD_FOR_CHECKS = 2**30


def check_step(
    step: Step, steps: Array, during: str, context: Callable[[], dict[str, Any]] = dict
) -> None:
    """Raise NonFiniteError for a bad observation or reward. `context()` goes into the report."""

    def report() -> None:
        quantities = {
            "observation": step.next_observations,
            "reward": step.rewards,
            "observation/after reset": step.observations,
        }
        require_finite(quantities | context(), steps, during)

    if step.observations is step.next_observations:
        unless_finite(report, step.observations, step.rewards)
    else:
        unless_finite(report, step.next_observations, step.rewards, step.observations)


def check_masks(envs: Backend, live: Array, steps: Array, during: str) -> None:
    """Raise PPOError if a `live` env has no legal action for its step number `steps`."""

    def report(empty: Array, live: Array, steps: Array) -> None:
        if (blocked := empty & live).any():
            env = int(blocked.argmax())
            raise PPOError(
                f"The action mask of env {env} allows nothing at its step {int(steps[env])}, "
                f"during {during}. End the episode when no action is left, or give it a way to "
                "pass."
            )

    when_any(envs.mask_reader.format.allows_nothing(envs.masks), report, live, steps)


def steps_per_read(observations: Array) -> int:
    """Return for how many steps the checks can be put off. Each holds two batches of these."""
    size = sum(part.nbytes for part in named(observations).values())
    return max(1, _BYTES_HELD_FOR_CHECKS // max(2 * size, 1))


def report_restarts(envs: Backend, config: Config) -> None:
    """Warn of each env that has failed and been replaced since the last call."""
    failures = envs.take_failures() if envs.restarts else []
    for number, failure in enumerate(failures, envs.restarts - len(failures) + 1):
        warn(f"{failure}\nIt has been replaced: restart {number} of {config.env.max_restarts}.")


def require_finite(
    quantities: dict[str, Array], steps: Array, during: str, agents: Sequence[str] = ()
) -> None:
    """Raise NonFiniteError, with a report, if any of the named quantities is not finite."""
    if error := nan_error(quantities, steps=steps, during=during, agents=agents):
        raise error
