"""Recording the tensor operations of one call, so that they can run without its Python."""

import functools
import operator
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ppo.errors import PPOError
from ppo.system.seeding import preserved_torch_randomness

Step = Callable[[], Sequence[torch.Tensor]]

_TORCH, _ENGINES = os.path.dirname(torch.__file__), os.path.dirname(__file__)
_HOST_READS = {"numpy", "tolist", "__array__", "__repr__", "__format__"}  # these bypass dispatch


class CaptureError(PPOError):
    """The step cannot be run without its Python, or no longer matches its recording."""


class _Result(NamedTuple):
    """Output `item` of an earlier call; None if that call returns one tensor."""

    call: int
    item: int | None


class _Outside(NamedTuple):
    """A tensor that existed before the step: a weight, a buffer, the data."""

    storage: int
    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int


class _Literal(NamedTuple):
    """A tensor that the step made from Python values."""

    values: Any
    dtype: torch.dtype
    device: torch.device


def _identity(tensor: torch.Tensor) -> _Outside:
    storage = tensor.untyped_storage()._cdata
    return _Outside(storage, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


@functools.cache
def _written_arguments(operation: Any) -> list[tuple[int, str]]:
    every = "batch_norm" in operation.name()  # it updates its statistics without declaring so
    arguments = enumerate(operation._schema.arguments)
    return [(i, a.name) for i, a in arguments if every or (a.alias_info and a.alias_info.is_write)]


@functools.cache
def _depends_on_values(operation: Any) -> bool:
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


def _error_here(problem: str, advice: str) -> CaptureError:
    frames = reversed(traceback.extract_stack())
    frame = next(each for each in frames if not each.filename.startswith((_TORCH, _ENGINES)))
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return CaptureError(f"{frame.name}() {problem} at {place}; {advice}")


def _host_read() -> CaptureError:
    return _error_here("depends on a tensor's values", "torch.where can replace a branch or a mask")


class _NoHostReads(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _HOST_READS:
            raise _host_read()
        return func(*args, **(kwargs or {}))


class Recording(TorchDispatchMode):
    """The operations of one call of `step`, which really runs. `undo` reverts what it wrote.

    With `expected`, the first difference from that recording raises CaptureError.
    """

    def __init__(self, expected: "Recording | None" = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._expected = expected
        self._calls: list[tuple[Any, Any, Any]] = []
        self._results: dict[_Outside, _Result] = {}
        self._outside: dict[_Outside, torch.Tensor] = {}
        self._outside_storages: set[int] = set()
        self._own_storages: set[int] = set()
        self._alive: list[Any] = []  # so that no storage's address is used twice
        self.written: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # (storage, its old values)

    def record(self, step: Step) -> Sequence[torch.Tensor]:
        try:
            with _NoHostReads(), self:
                outputs = step()
            self._outputs = self._describe(tuple(outputs))
            if self._expected is not None and self._outputs != self._expected._outputs:
                raise CaptureError("the step's operations have changed")
        finally:
            self._alive.clear()
        return outputs

    @property
    def is_pure(self) -> bool:
        """Whether the step writes no outside tensor, draws no random number and wraps no data."""
        return not self.written and not any(
            torch.Tag.nondeterministic_seeded in operation.tags
            or (args and isinstance(args[0], _Literal))
            for operation, args, _ in self._calls
        )

    def undo(self) -> None:
        for storage, before in self.written.values():
            storage.copy_(before)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if _depends_on_values(func) and (
            func is not torch.ops.aten.index.Tensor
            or any(index is not None and index.dtype == torch.bool for index in args[1])
        ):
            raise _host_read()
        if func is torch.ops.aten.lift_fresh.default:
            with torch._C.DisableTorchFunction():  # this read is ours
                literal = _Literal(args[0].tolist(), args[0].dtype, args[0].device)
            call: tuple[Any, Any, Any] = (torch.ops.aten.clone.default, (literal,), {})
        else:
            call = (func, self._describe(args), {k: self._describe(v) for k, v in kwargs.items()})
        self._compare(call)
        for index, name in _written_arguments(func):
            self._keep_old_values(args[index] if index < len(args) else kwargs.get(name))
        result = func(*args, **kwargs)
        several = isinstance(result, tuple | list)
        for item, tensor in enumerate(result if several else [result]):
            if isinstance(tensor, torch.Tensor):
                identity = _identity(tensor)
                self._results[identity] = _Result(len(self._calls), item if several else None)
                if identity.storage not in self._outside_storages:
                    self._own_storages.add(identity.storage)
        self._alive.append(result)
        self._calls.append(call)
        return result

    def _describe(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            identity = _identity(value)
            if identity in self._results:
                return self._results[identity]
            if identity.storage in self._own_storages:
                raise _error_here("uses a tensor that cannot be traced", "use torch operations")
            self._outside.setdefault(identity, value)
            self._outside_storages.add(identity.storage)
            return identity
        if isinstance(value, tuple | list):
            return [self._describe(each) for each in value]
        return value

    def _compare(self, call: tuple[Any, Any, Any]) -> None:
        if self._expected is not None:
            position = len(self._calls)
            if self._expected._calls[position : position + 1] != [call]:
                raise _error_here(
                    "uses a Python value, a branch or a tensor that has changed",
                    "use a Schedule, or a tensor that is changed in place",
                )

    def _keep_old_values(self, argument: Any) -> None:
        for tensor in argument if isinstance(argument, tuple | list) else [argument]:
            if isinstance(tensor, torch.Tensor):
                key = _identity(tensor).storage
                if key not in self._own_storages and key not in self.written:
                    storage = _whole_storage(tensor)
                    self.written[key] = (storage, storage.clone())

    def as_graph(self) -> tuple[fx.GraphModule, list[torch.Tensor]]:
        """The operations as a function, and its arguments: the outside tensors themselves."""
        graph = fx.Graph()
        inputs: list[torch.Tensor] = []
        nodes: dict[Any, fx.Node] = {}

        def add_input(tensor: torch.Tensor) -> fx.Node:
            inputs.insert(0, tensor)
            with graph.inserting_before():
                return graph.placeholder(f"input_{len(inputs)}")

        # A compiler takes its arguments not to overlap, so views of one storage enter as one.
        for key in dict.fromkeys(each.storage for each in self._outside):
            views = [each for each in self._outside if each.storage == key]
            tensor = self._outside[views[0]].detach()
            if len(views) == 1:
                nodes[views[0]] = add_input(tensor)
                continue
            if len({view.dtype for view in views}) > 1:
                raise CaptureError("the step reads one tensor's memory as two dtypes")
            base = add_input(_whole_storage(tensor))
            for view in views:
                geometry = (base, list(view.shape), list(view.stride), view.offset)
                nodes[view] = graph.call_function(torch.ops.aten.as_strided.default, geometry)

        def resolve(value: Any) -> Any:
            if isinstance(value, _Literal):
                return add_input(torch.tensor(value.values, dtype=value.dtype, device=value.device))
            if isinstance(value, _Result) and value not in nodes:
                whole = nodes[_Result(value.call, None)]
                nodes[value] = graph.call_function(operator.getitem, (whole, value.item))
            if isinstance(value, _Result | _Outside):
                return nodes[value]
            return [resolve(each) for each in value] if isinstance(value, list | tuple) else value

        for position, (operation, args, kwargs) in enumerate(self._calls):
            keywords = {name: resolve(value) for name, value in kwargs.items()}
            node = graph.call_function(operation, tuple(resolve(args)), keywords)
            nodes[_Result(position, None)] = node
        graph.output(tuple(resolve(self._outputs)))
        return fx.GraphModule(torch.nn.Module(), graph), inputs


@contextmanager
def rehearsal(expected: Recording | None = None) -> Iterator[Recording]:
    """A recording whose effects on tensors and on torch's random state end with the block."""
    recording = Recording(expected)
    try:
        with preserved_torch_randomness():
            yield recording
    finally:
        recording.undo()
