"""Which engine suits a device, a model and a run's length."""

import os
import shutil
import sys
from dataclasses import dataclass

import torch

from ppo.errors import ConfigError

# A cold compilation takes up to 20 seconds, and saves about a millisecond per minibatch and a
# tenth of that per acting step. With memory, both grow with the sequences' length.
# The choice ignores the cache, so that a seed always gives one run.
STEPS_WORTH_COMPILING = 25_000
ACTIONS_WORTH_COMPILING = 60_000
_STEPS_WORTH_A_GRAPH = 200
# In multiply-adds per call. Above this the time goes into kernels that a compiler leaves alone.
_MOSTLY_ARITHMETIC = 200_000_000


@dataclass(frozen=True)
class EngineChoice:
    name: str
    reason: str
    required: bool = False  # fail instead of falling back
    tolerance: float = 1e-2  # relative, for the proof against the eager step


EAGER = EngineChoice("eager", "there is nothing lasting to capture")


def choose_engine(
    requested: str,
    device: torch.device,
    precision: str,
    *,
    calls: int,
    work: int,
    ranks: int = 1,
    worth_compiling: int = STEPS_WORTH_COMPILING,
) -> EngineChoice:
    """`calls` is how often the run calls the step, and `work` the multiply-adds of one call."""
    tolerance = {"float32": 1e-2, "tf32": 5e-2, "bfloat16": 0.3}[precision]
    if requested == "graph" and device.type != "cuda":
        raise ConfigError(f"a CUDA graph needs a GPU, but the device is {device}", "run.engine")
    if ranks > 1 and device.type == "cuda" and requested in ("auto", "graph"):
        reason = "a CUDA graph cannot hold the exchange of gradients between ranks"
        if requested == "graph":
            raise ConfigError(f"{reason}. Use eager or compiled", "run.engine")
        return EngineChoice("eager", reason)
    if requested == "compiled" and device.type == "cpu" and (problem := _missing_compiler()):
        raise ConfigError(f"{problem}. Install one, or set run.engine=eager", "run.engine")
    if requested != "auto":
        return EngineChoice(requested, "set by run.engine", True, tolerance)
    if device.type == "cuda" and calls >= _STEPS_WORTH_A_GRAPH:
        return EngineChoice("graph", "one launch replaces hundreds", False, tolerance)
    if device.type != "cpu" or calls < worth_compiling:
        return EngineChoice("eager", f"{calls:,} steps are too few to repay building a faster one")
    if work >= _MOSTLY_ARITHMETIC:
        return EngineChoice("eager", "this network's time goes into arithmetic, not into Python")
    if problem := _missing_compiler():
        return EngineChoice("eager", problem)
    return EngineChoice("compiled", f"{calls:,} steps repay compiling", False, tolerance)


def _missing_compiler() -> str | None:
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    compiler = os.environ.get("CXX", usual)
    return None if shutil.which(compiler) else f"there is no C++ compiler ({compiler})"
