"""The graph engine: a recorded step captured as a CUDA graph."""

from collections.abc import Sequence

import torch
from torch import fx

from ppo.engines.recording import Step

_WARM_UP_STEPS = 3  # cuBLAS and cuDNN set themselves up on first use, which a capture cannot hold


def capture_cuda_graph(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> Step:
    """One launch for the whole step. Each replay overwrites the outputs of the last."""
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
