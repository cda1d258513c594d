"""Turning a recorded graph into statements."""

import operator
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import fx

from ppo.engines.fusion.emitter import Emitter, view_of
from ppo.engines.fusion.operations.table import OPERATIONS, Call, LeaveToTorch
from ppo.engines.fusion.operations.torch_calls import GENERATOR
from ppo.engines.fusion.statements import C_TYPES, Buffer, Statement, TorchCall, View, views_in
from ppo.engines.kind import NotCovered
from ppo.system import torch_compat

_ONLY_IN_TORCH = (torch.float16, torch.bfloat16)  # any operation on these is left to torch


def lower(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> tuple[list[Statement], list[View]]:
    """Return the statements that do what the graph does, and the views of its outputs.

    The graph is run once, so that torch itself gives every result's shape, strides and type.
    """
    lowering = _Lowering(graph)
    for tensor in inputs:
        lowering.view(tensor).buffer.storage = tensor.untyped_storage()
    with torch.no_grad():
        outputs = [lowering.view(tensor) for tensor in lowering.run(*inputs)]
    for buffer in (view.buffer for view in outputs if view.buffer.is_temporary):
        buffer.storage = torch.zeros(buffer.size, dtype=buffer.dtype).untyped_storage()
    return _without_unused(lowering.code.statements), outputs


class _Lowering(fx.Interpreter):
    """Runs a graph, and applies each operation's rule."""

    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self.code = Emitter()
        self._buffers: WeakKeyDictionary[torch.UntypedStorage, Buffer] = WeakKeyDictionary()

    def view(self, tensor: torch.Tensor) -> View:
        if tensor.dtype not in C_TYPES and tensor.dtype not in _ONLY_IN_TORCH:
            raise NotCovered(f"it has no code for a tensor of {tensor.dtype}")
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise NotCovered("it has no code for a tensor that is sparse or not on the CPU")
        storage = tensor.untyped_storage()
        if storage not in self._buffers:
            self._buffers[storage] = Buffer(tensor.dtype, storage.nbytes() // tensor.itemsize)
        if self._buffers[storage].dtype != tensor.dtype:
            raise NotCovered("it has no code for reading one tensor as two dtypes")
        return view_of(tensor, self._buffers[storage])

    def run_node(self, node: fx.Node) -> Any:
        if node.op != "call_function" or node.target is operator.getitem:
            return super().run_node(node)
        try:
            args, kwargs = self.fetch_args_kwargs_from_env(node)
            args, kwargs = self._views(args), {k: self._views(v) for k, v in kwargs.items()}
            result = super().run_node(node)
            results = self._views(result if isinstance(result, tuple | list) else [result])
            if not torch_compat.may_make_views(node.target):
                self._apply_rule(node.target, args, kwargs, results)
            elif any(result.buffer is not args[0].buffer for result in results):
                # In inference mode, `to` and `reshape` are recorded whole, and may copy.
                self._leave_to_torch(node.target, args, kwargs, results, [])
        except NotCovered as error:
            raise NotCovered(f"{error} {node.meta.get('place', 'in the step')}") from None
        return result

    def _views(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._views(item) for item in value]
        return self.view(value) if isinstance(value, torch.Tensor) else value

    def _apply_rule(
        self, operation: Any, args: list[Any], kwargs: dict[str, Any], results: list[Any]
    ) -> None:
        namespace, _, name = operation.name().partition(".")[0].partition("::")
        rule = OPERATIONS.get(name.removesuffix("_"))
        if rule is None or namespace != "aten":
            raise NotCovered(f"it has no code for the operation {namespace}.{name}")
        arguments = torch_compat.named_arguments(operation, args, kwargs)
        written = [
            view
            for _, argument in torch_compat.written_arguments(operation)
            for view in views_in(arguments[argument])
        ]
        views = [view for value in [*arguments.values(), results] for view in views_in(value)]
        has_out = bool(written) and not name.endswith("_")  # which may also be an operand
        try:
            if has_out or any(view.dtype in _ONLY_IN_TORCH for view in views):
                raise LeaveToTorch
            rule(self.code, Call(name.removesuffix("_"), arguments, results, bool(written)))
        except LeaveToTorch:
            self._leave_to_torch(operation, args, kwargs, results, written)

    def _leave_to_torch(
        self,
        operation: Any,
        args: list[Any],
        kwargs: dict[str, Any],
        results: list[Any],
        written: list[View],
    ) -> None:
        reads = [view for value in [*args, *kwargs.values()] for view in views_in(value)]
        # A result that is an argument has been written in place, and needs no copy.
        copied_to = [None if result in written else result for result in results]
        writes = written + views_in(copied_to)
        if torch.Tag.nondeterministic_seeded in operation.tags:
            writes.append(GENERATOR)
        self.code.statements.append(TorchCall(operation, args, kwargs, copied_to, reads, writes))


def _without_unused(statements: Sequence[Statement]) -> list[Statement]:
    """Drop the statements whose results nothing reads."""
    needed: set[Buffer] = set()
    kept = []
    for statement in reversed(statements):
        if any(not view.buffer.is_temporary or view.buffer in needed for view in statement.writes):
            needed.update(view.buffer for view in statement.reads)
            kept.append(statement)
    written = {view.buffer for statement in kept for view in statement.writes}
    if any(buffer.is_temporary and buffer.size for buffer in needed - written):
        raise NotCovered("it reads a tensor that none of its code has written")
    return kept[::-1]
