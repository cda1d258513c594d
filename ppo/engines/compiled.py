"""The compiled engine: a recorded step as kernels from torch's Inductor."""

import operator
import warnings
from typing import Any

import torch
from torch import fx

from ppo.engines.recording import Step


def compile_with_inductor(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> Step:
    """No guards are checked on a call. torch caches the kernels on disk between runs."""
    # Imported here, since they take seconds and a short run never needs them.
    from torch._functorch import config as functorch_config
    from torch._inductor import compile_fx, lowering

    options = {
        "fallback_random": True,  # the same random numbers as the eager step
        "cpp_wrapper": inputs[0].is_cpu,  # calls the kernels from C++, not from Python
        "cpp.use_decompose_tanh": True,  # through exp: three times as fast, to within 1e-7
        "size_asserts": False,  # the arguments never change
        "compile_threads": 1,  # a pool of compiler processes takes longer to start than it saves
    }
    # Spelled out, an embedding's gradient is summed by threads in no fixed order.
    kept_whole = torch.ops.aten.embedding_dense_backward.default
    spelled_out = dict(compile_fx.select_decomp_table())  # type: ignore[attr-defined]
    spelled_out.pop(kept_whole, None)
    if kept_whole not in lowering.lowerings:  # Inductor would do it itself, unless $CI is set
        lowering.make_fallback(kept_whole, override_decomp=True)
    kernels: list[Any] = []

    def compile_kernels(*args: Any, **kwargs: Any) -> Any:
        kernels.append(compile_fx.compile_fx_inner(*args, **kwargs))
        return kernels[-1]

    # The outer cache would bypass `compile_kernels`; the kernels have a cache of their own.
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),  # about torch's own internals
        functorch_config.patch(enable_autograd_cache=False),
    ):
        wrapped: Any = compile_fx.compile_fx(
            _with_adam_spelled_out(graph), [*inputs], compile_kernels, options, spelled_out
        )
        if len(kernels) == 1 and _wrappers_do_nothing(wrapped, kernels[0], inputs):
            bare = kernels[0].current_callable
            return lambda: bare([*inputs])
    return lambda: wrapped(*inputs)


def _wrappers_do_nothing(wrapped: Any, kernel: Any, inputs: list[torch.Tensor]) -> bool:
    """Whether torch's Python layers only pass tensors on. They double the time of a small step."""
    bare, seen = kernel.current_callable, []

    def spy(arguments: list[torch.Tensor]) -> Any:
        seen.extend(arguments)
        seen.extend(results := bare(arguments))
        return results

    kernel.current_callable = spy
    expected = [*inputs, *wrapped(*inputs)]
    kernel.current_callable = bare
    return len(seen) == len(expected) and all(map(operator.is_, seen, expected))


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
