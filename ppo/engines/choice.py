"""Choosing the engine that suits a device, a model and a run's length."""

from dataclasses import dataclass

import torch

from ppo.engines.kind import Workload
from ppo.engines.table import ENGINES, FALLBACK
from ppo.errors import ConfigError

# A cold compilation by Inductor takes up to 20 seconds, and saves about a millisecond per minibatch
# and less per acting step. With memory, both grow with the sequences' length.
# The choice ignores the cache, so that a seed always gives one run.
STEPS_WORTH_COMPILING = 25_000
ACTIONS_WORTH_COMPILING = 60_000
ROLLOUTS_WORTH_COMPILING = 7_500


@dataclass(frozen=True)
class EngineChoice:
    """An engine's name in the table, and why it was chosen."""

    name: str
    reason: str
    required: bool = False  # fail instead of falling back
    tolerance: float = 1e-2  # relative, for the proof against the eager step
    alternatives: tuple[str, ...] = ()  # the engines to try, in order, if this one cannot be built


EAGER = EngineChoice(FALLBACK, "no faster engine is built for this step")


def choose_engine(
    requested: str,
    device: torch.device,
    precision: str,
    *,
    calls: int,
    work: int,
    samples: int = 1,
    ranks: int = 1,
    worth_compiling: int = STEPS_WORTH_COMPILING,
) -> EngineChoice:
    """Return the engine that `run.engine` names, or the best one if that is `auto`.

    `calls` is how often the run calls the step, and `work` the multiply-adds of one call on
    `samples` samples.
    """
    workload = Workload(device, calls, work, ranks, worth_compiling, samples, precision)
    tolerance = {"float32": 1e-2, "tf32": 5e-2, "bfloat16": 0.3}[precision]
    if requested != "auto":
        if obstacle := ENGINES[requested].obstacle(workload):
            raise ConfigError(f"{obstacle}. Set run.engine={FALLBACK}, or auto", "run.engine")
        return EngineChoice(requested, "set by run.engine", True, tolerance)
    objections = {
        name: kind.drawback(workload) or kind.obstacle(workload)
        for name, kind in ENGINES.items()
        if kind.auto_on == device.type
    }
    if suitable := [name for name, objection in objections.items() if objection is None]:
        reason = ENGINES[suitable[0]].benefit.format(calls=calls)
        return EngineChoice(suitable[0], reason, False, tolerance, tuple(suitable[1:]))
    first_objection = next(iter(objections.values()), None)
    return EngineChoice(FALLBACK, first_objection or f"no faster engine is chosen on {device.type}")
