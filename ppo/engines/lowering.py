"""The two ways to make a recorded step fast."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

Step = Callable[[], Sequence[torch.Tensor]]
Lowering = Callable[[fx.GraphModule, list[torch.Tensor]], Step]

_WARM_UP_STEPS = 3  # cuBLAS and cuDNN set themselves up on first use, which a capture cannot hold


def compile_with_inductor(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> Step:
    """Fused kernels, called without Dynamo's guards. torch caches them on disk between runs."""
    from torch._inductor import compile as inductor_compile

    options = {
        "fallback_random": True,  # the same random numbers as the eager step
        "cpp_wrapper": inputs[0].is_cpu,  # calls the kernels from C++, not from Python
        "cpp.use_decompose_tanh": True,  # through exp: three times as fast, to within 1e-7
        "size_asserts": False,  # the arguments never change
        "compile_threads": 1,  # a pool of compiler processes takes longer to start than it saves
    }
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's own internals
        compiled: Any = inductor_compile(_with_adam_spelled_out(graph), [*inputs], options)
    return lambda: compiled(*inputs)


def _with_adam_spelled_out(graph: fx.GraphModule) -> fx.GraphModule:
    """Inductor can only call the fused kernel on copies; plain arithmetic it can merge."""
    aten = torch.ops.aten
    for node in graph.graph.nodes:
        if node.target in (aten._fused_adam_.tensor_lr, aten._fused_adamw_.tensor_lr):
            node.update_kwarg("decoupled", node.target is aten._fused_adamw_.tensor_lr)
            node.target = _adam
    graph.recompile()
    return graph


def _adam(*tensors: list[torch.Tensor], decoupled: bool, **options: Any) -> None:
    """What `torch._fused_adam_` computes. The proof at start-up compares the two."""
    (weights,), (gradient,), (mean,), (square,), _, (count,) = tensors
    rate, beta1, beta2, decay = (options[key] for key in ("lr", "beta1", "beta2", "weight_decay"))
    if options.get("grad_scale") is not None:
        gradient = gradient / options["grad_scale"]
    decayed = weights * (1 - rate * decay) if decay and decoupled else weights
    gradient = gradient + decay * weights if decay and not decoupled else gradient
    new_mean = beta1 * mean + (1 - beta1) * gradient
    new_square = beta2 * square + (1 - beta2) * gradient * gradient
    scale = (new_square / (1 - beta2**count)).sqrt() + options["eps"]
    new_weights = decayed - rate / (1 - beta1**count) * new_mean / scale
    for old, new in (weights, new_weights), (mean, new_mean), (square, new_square):
        old.copy_(torch.where(options["found_inf"] != 0, old, new))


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


LOWERINGS: dict[str, Lowering] = {"compiled": compile_with_inductor, "graph": capture_cuda_graph}
