"""Every use of torch's private API, so that a new torch can break only this file.

Nothing private is touched on import. If a name has gone, a function here raises,
and its caller takes a slower path. tests/system/test_torch_compat.py breaks each name in turn.
"""

import functools
import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import fx
from torch.optim import Optimizer

_HIDDEN = "__dynamo_disable"  # where torch keeps the form of a function that its compiler skips
_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # the same random numbers as the eager step
    "cpp.use_decompose_tanh": True,  # through exp: three times as fast, to within 1e-7
    "size_asserts": False,  # the arguments never change
    "compile_threads": 1,  # a pool of compiler processes takes longer to start than it saves
}


def fused_adam(*tensors: list[torch.Tensor], decoupled: bool, **options: Any) -> None:
    """Take an Adam step in one kernel, or an AdamW step if `decoupled`.

    The public `torch.optim.adam.adam` ends in the same kernel, but its Python takes longer than
    the kernel does for a small network.
    """
    kernel: Any = torch._fused_adamw_ if decoupled else torch._fused_adam_
    kernel(*tensors, amsgrad=False, maximize=False, **options)


def replace_fused_adam(graph: fx.GraphModule, replacement: Callable[..., None]) -> None:
    """Make a graph call `replacement`, with the arguments of `fused_adam`, in its place."""
    decoupled = {"aten::_fused_adam_.tensor_lr": False, "aten::_fused_adamw_.tensor_lr": True}
    for node in graph.graph.nodes:
        if hasattr(node.target, "name") and node.target.name() in decoupled:
            node.update_kwarg("decoupled", decoupled[node.target.name()])
            node.target = replacement
    graph.recompile()


def mark_as_stepped(optimizer: Optimizer) -> None:
    """Keep torch's schedulers from warning that `optimizer.step` has not been called."""
    optimizer._opt_called = True  # type: ignore[attr-defined]


def spare_optimizers_the_compiler() -> None:
    """Keep optimizers from importing torch's compiler, which takes seconds.

    Some of their methods import it only to hide from it. Once it is imported, they hide as usual.
    If torch has changed, they import it as they did before.
    """
    for name in "add_param_group", "state_dict", "load_state_dict", "zero_grad":
        method = getattr(Optimizer, name)
        if hasattr(method, "__wrapped__") and not _is_compiler_imported():
            setattr(method.__wrapped__, _HIDDEN, functools.partial(_call_unhidden, method))


def _call_unhidden(method: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_compiler_imported():
        return method.__wrapped__(*args, **kwargs)
    setattr(method.__wrapped__, _HIDDEN, None)
    return method(*args, **kwargs)


def _is_compiler_imported() -> bool:
    return "torch._dynamo" in sys.modules


def intercepting_operations(handler: Callable[[Any, Any, Any], Any]) -> AbstractContextManager[Any]:
    """Send a block's operations, backward ones too, to `handler(operation, args, kwargs)`."""
    from torch.utils._python_dispatch import TorchDispatchMode

    interceptor = _interceptor_class(TorchDispatchMode, _is_compiler_imported())
    mode: AbstractContextManager[Any] = interceptor(handler)
    return mode


@functools.cache
def _interceptor_class(base: Any, hide_from_compiler: bool) -> Any:
    class Interceptor(base):  # type: ignore[misc]
        def __init__(self, handler: Callable[[Any, Any, Any], Any]) -> None:
            super().__init__()
            self.handler = handler

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return hide_from_compiler  # hiding would import the compiler

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return self.handler(func, args, kwargs or {})

    return Interceptor


def written_arguments(operation: Any) -> list[tuple[int, str]]:
    """Return the position and name of each argument that an operation may write to."""
    undeclared = ("running_mean", "running_var") if "batch_norm" in operation.name() else ()
    return [
        (position, argument.name)
        for position, argument in enumerate(operation._schema.arguments)
        if argument.name in undeclared or (argument.alias_info and argument.alias_info.is_write)
    ]


def named_arguments(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all arguments of a call of an operation by their names, the defaults included."""
    declared = operation._schema.arguments
    named = {argument.name: argument.default_value for argument in declared}
    return named | dict(zip(named, args, strict=False)) | kwargs


def may_make_views(operation: Any) -> bool:
    """Return whether an operation does no more than give views of its first argument, if it can."""
    aten = torch.ops.aten
    undeclared = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
    in_place = (aten.squeeze_, aten.unsqueeze_, aten.t_, aten.transpose_, aten.detach_)
    return bool(operation.is_view) or operation.overloadpacket in undeclared + in_place


def has_gradient_hooks(tensor: torch.Tensor) -> bool:
    """Return whether a hook of `Tensor.register_hook` is in force on a tensor."""
    return bool(tensor._backward_hooks)


def has_accumulation_hooks(tensor: torch.Tensor) -> bool:
    """Return whether a hook of `register_post_accumulate_grad_hook` is in force on a tensor."""
    return bool(tensor._post_accumulate_grad_hooks)


def is_custom_backward(node: object) -> bool:
    """Return whether a node of a backward pass belongs to a `torch.autograd.Function`."""
    from torch.autograd.function import BackwardCFunction

    return isinstance(node, BackwardCFunction)


def compile_with_inductor(
    graph: fx.GraphModule, inputs: list[torch.Tensor]
) -> Callable[[], Sequence[torch.Tensor]]:
    """Compile a graph for these very tensors. torch caches the kernels on disk between runs."""
    # Imported here, since they take seconds and a short run never needs them.
    from torch._functorch import config as functorch_config
    from torch._inductor import compile_fx, lowering

    # The wrapper calls the kernels from C++, not from Python.
    options = _INDUCTOR_OPTIONS | {"cpp_wrapper": all(tensor.is_cpu for tensor in inputs)}
    # Spelled out, an embedding's gradient is summed by threads in no fixed order.
    kept_whole = torch.ops.aten.embedding_dense_backward.default
    spelled_out = dict(compile_fx.select_decomp_table())  # type: ignore[attr-defined]
    spelled_out.pop(kept_whole, None)
    if kept_whole not in lowering.lowerings:  # Inductor would do it itself, unless $CI is set
        lowering.make_fallback(kept_whole, override_decomp=True)
    compile_inner = compile_fx.compile_fx_inner
    kernels: list[Any] = []

    def compile_kernels(*args: Any, **kwargs: Any) -> Any:
        kernels.append(compile_inner(*args, **kwargs))
        return kernels[-1]

    # The outer cache would bypass `compile_kernels`; the kernels have a cache of their own.
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),  # about torch's own internals
        functorch_config.patch(enable_autograd_cache=False),
    ):
        wrapped: Any = compile_fx.compile_fx(
            graph, [*inputs], compile_kernels, options, spelled_out
        )
        if len(kernels) == 1 and _wrappers_do_nothing(wrapped, kernels[0], inputs):
            bare = kernels[0].current_callable
            return lambda: bare([*inputs])
    return lambda: wrapped(*inputs)


def _wrappers_do_nothing(wrapped: Any, kernel: Any, inputs: list[torch.Tensor]) -> bool:
    """Return whether torch's Python layers, which double a small step's time, can be left out."""
    bare, seen = kernel.current_callable, []

    def spy(arguments: list[torch.Tensor]) -> Any:
        seen.extend(arguments)
        seen.extend(results := bare(arguments))
        return results

    kernel.current_callable = spy
    expected = [*inputs, *wrapped(*inputs)]
    kernel.current_callable = bare
    return len(seen) == len(expected) and all(map(operator.is_, seen, expected))
