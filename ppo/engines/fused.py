"""The fused engine: a recorded step as one native function, from our own compiler in `fusion/`."""

import os
import sys

import torch
from torch import fx

from ppo.engines.fusion.toolchain import find_compiler
from ppo.engines.kind import EngineKind, StepFunction, Workload

# Building a step takes about this share of the time that the compiled engine takes.
_SHARE_OF_COMPILING = 1 / 25
# In multiply-adds: an eager call with this much arithmetic takes twice as long as one with none.
_WORK_OF_AN_OVERHEAD = 5_000_000
# In multiply-adds per sample. Above this the time goes into kernels that are left to torch.
_MOSTLY_ARITHMETIC = 1_000_000


def _build(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> StepFunction:
    from ppo.engines.fusion.compiler import compile_step  # which an eager run never needs

    return compile_step(graph, inputs)


def _cannot_fuse(workload: Workload) -> str | None:
    if workload.device.type != "cpu":
        return f"the fused engine runs on the CPU, but the device is {workload.device}"
    if workload.precision == "bfloat16":
        return "the fused engine does not compute in bfloat16"
    if workload.ranks > 1:
        return "a native step cannot hold the exchange of gradients between ranks"
    if sys.platform == "win32":
        return "the fused engine needs Linux or macOS"
    if find_compiler() is None:
        return f"there is no C compiler ({os.environ.get('CC') or 'cc, gcc or clang'})"
    return None


def _not_worth_fusing(workload: Workload) -> str | None:
    eager_cost = workload.calls * (1 + workload.work / _WORK_OF_AN_OVERHEAD)
    if eager_cost < workload.worth_compiling * _SHARE_OF_COMPILING:
        return f"{workload.calls:,} steps are too few to repay building a faster one"
    if workload.work >= _MOSTLY_ARITHMETIC * workload.samples:
        return "this network's time goes into arithmetic, not into Python"
    return None


FUSED = EngineKind(
    _build,
    obstacle=_cannot_fuse,
    reuses_outputs=True,
    auto_on="cpu",
    drawback=_not_worth_fusing,
    benefit="{calls:,} steps repay building native code",
)
