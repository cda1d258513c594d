"""The graph engine: a recorded step captured as a CUDA graph."""

from collections.abc import Sequence

import torch
from torch import fx

from ppo.engines.kind import EngineKind, StepFunction, Workload

_STEPS_WORTH_A_GRAPH = 200
_WARM_UP_STEPS = 3  # cuBLAS and cuDNN set themselves up on first use, which a capture cannot hold


def capture_cuda_graph(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> StepFunction:
    """Capture a recorded step, so that it takes one launch."""
    device = next(tensor.device for tensor in inputs if tensor.is_cuda)
    if not all(tensor.is_cuda for tensor in inputs):
        raise RuntimeError("the step uses a CPU tensor, whose value a CUDA graph would freeze")
    with torch.cuda.device(device), torch.no_grad():
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEPS):
                graph(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured, stream=stream):
            outputs: Sequence[torch.Tensor] = graph(*inputs)

    def replay(_kept_alive: list[torch.Tensor] = inputs) -> Sequence[torch.Tensor]:
        captured.replay()
        return outputs

    return replay


def _cannot_capture(workload: Workload) -> str | None:
    if workload.device.type != "cuda":
        return f"a CUDA graph needs a GPU, but the device is {workload.device}"
    if workload.ranks > 1:
        return "a CUDA graph cannot hold the exchange of gradients between ranks"
    return None


def _not_worth_capturing(workload: Workload) -> str | None:
    if workload.calls < _STEPS_WORTH_A_GRAPH:
        return f"{workload.calls:,} steps are too few to repay building a faster one"
    return None


CUDA_GRAPH = EngineKind(
    capture_cuda_graph,
    obstacle=_cannot_capture,
    reuses_outputs=True,
    auto_on="cuda",
    drawback=_not_worth_capturing,
    benefit="one launch replaces hundreds",
)
