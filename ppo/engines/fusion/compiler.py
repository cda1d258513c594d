"""The passes from a recorded graph to a native step, in order."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import fx

from ppo.engines.fusion.blocks import cut_into_blocks
from ppo.engines.fusion.loops import LoopStage, find_transposed, find_variables, merge_loops
from ppo.engines.fusion.lowering import lower
from ppo.engines.fusion.memory import MemoryPlan
from ppo.engines.fusion.native_step import NativeStep
from ppo.engines.fusion.source import SourceWriter, read_c_file
from ppo.engines.fusion.stages import give_threads_own_sums, schedule
from ppo.engines.fusion.statements import TorchCall
from ppo.engines.fusion.toolchain import load_library


def compile_step(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> NativeStep:
    """Return a function that does `graph(*inputs)`, on as many threads as torch has now."""
    statements, outputs = lower(graph, inputs)
    blocks = cut_into_blocks(statements, torch.get_num_threads())  # it also marks the statements
    statements, per_thread = give_threads_own_sums(statements, blocks)
    scheduled = schedule(statements, blocks)
    transposed = find_transposed(scheduled, blocks)
    stages = merge_loops(scheduled, transposed)
    variables = find_variables(stages)
    memory = MemoryPlan(stages, blocks, transposed, variables)

    writer = SourceWriter(blocks, memory, transposed, per_thread, variables)
    pieces: list[str | TorchCall] = []  # the names of native functions, and the calls between them
    for is_native, run in itertools.groupby(stages, lambda stage: isinstance(stage, LoopStage)):
        if is_native:
            pieces.append(writer.add_entry_point([x for x in run if isinstance(x, LoopStage)]))
        else:
            pieces += [call for calls in run if isinstance(calls, list) for call in calls]

    with ThreadPoolExecutor(1) as beside:
        kernels = beside.submit(load_library, read_c_file("kernels.c"), contract=True)
        library = load_library(writer.text(), threads=blocks.threads > 1)
    return NativeStep(library, kernels.result(), pieces, memory, outputs)
