"""The compiled engine: a recorded step as kernels from torch's Inductor."""

import os
import shutil
import sys

import torch
from torch import fx

from ppo.engines.kind import EngineKind, StepFunction, Workload
from ppo.optim.adam_kernel import plain_adam
from ppo.system import torch_compat

# In multiply-adds per call. Above this the time goes into kernels that a compiler leaves alone.
_MOSTLY_ARITHMETIC = 200_000_000


def _compile(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> StepFunction:
    # Inductor can only call the fused kernel on copies; plain arithmetic it can merge.
    torch_compat.replace_fused_adam(graph, plain_adam)
    return torch_compat.compile_with_inductor(graph, inputs)


def _missing_compiler(workload: Workload) -> str | None:
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    compiler = os.environ.get("CXX", usual)
    if workload.device.type == "cpu" and not shutil.which(compiler):
        return f"there is no C++ compiler ({compiler})"
    return None


def _not_worth_compiling(workload: Workload) -> str | None:
    if workload.calls < workload.worth_compiling:
        return f"{workload.calls:,} steps are too few to repay building a faster one"
    if workload.work >= _MOSTLY_ARITHMETIC:
        return "this network's time goes into arithmetic, not into Python"
    return None


COMPILED = EngineKind(
    _compile,
    obstacle=_missing_compiler,
    auto_on="cpu",
    drawback=_not_worth_compiling,
    benefit="{calls:,} steps repay compiling",
)
