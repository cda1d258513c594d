"""Recording the tensor operations of one call, so that they can run without its Python."""

import functools
import inspect
import math
import operator
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.overrides import TorchFunctionMode

from ppo.engines.kind import StepFunction
from ppo.errors import CaptureError
from ppo.system import torch_compat
from ppo.system.seeding import preserved_torch_randomness

Storage = torch.UntypedStorage

HOST_READS = {"numpy", "tolist", "__array__", "__repr__", "__format__"}  # these bypass dispatch
_NOT_THE_STEP = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    torch_compat.__file__,
)
_DISTRIBUTIONS = os.path.dirname(torch.distributions.__file__) + os.sep
_IN_BACKWARD_PASS = "in the backward pass"  # the place of a call that autograd itself has made
_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]
_MOST_BYTES_TO_COMPARE = 2**26  # a larger tensor is a rollout, whose copy might not fit


class _Result(NamedTuple):
    """Output `item` of an earlier call; None if that call returns one tensor."""

    call: int
    item: int | None


class _Outside(NamedTuple):
    """A tensor that existed before the step: a weight, a buffer, the data."""

    storage: Storage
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
    storage = tensor.untyped_storage()
    return _Outside(storage, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def _as_bytes(storage: Storage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@functools.cache
def _depends_on_values(operation: Any) -> bool:
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


def _error_here(problem: str, advice: str) -> CaptureError:
    frames = reversed(traceback.extract_stack())
    frame = next((frame for frame in frames if not frame.filename.startswith(_NOT_THE_STEP)), None)
    if frame is None:  # on a GPU, autograd runs in a thread of its own
        return CaptureError(f"its backward pass {problem}; {advice}")
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return CaptureError(f"{frame.name}() {problem} at {place}; {advice}")


def _place_of_call() -> str:
    """Describe the line of the step that has called the current operation."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_STEP):
        if frame.f_code.co_filename == torch.autograd.__file__:
            return _IN_BACKWARD_PASS
        frame = frame.f_back
    if frame is None:
        return _IN_BACKWARD_PASS  # which runs in a thread of its own on a GPU
    code = frame.f_code
    return f"in {code.co_name}() at {os.path.basename(code.co_filename)}:{frame.f_lineno}"


def host_read_error() -> CaptureError:
    advice = "torch.where can replace a branch or a mask; a few torch functions read values too"
    if any(frame.filename.startswith(_DISTRIBUTIONS) for frame in traceback.extract_stack()):
        advice = "give the distribution validate_args=False"
    return _error_here("depends on a tensor's values", advice)


def _one_hot(indices: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """Do what torch's function does, which reads the indices on the host to check them."""
    if num_classes < 1:
        raise _error_here("depends on a tensor's values", "give one_hot its num_classes")
    zeros = indices.new_zeros((*indices.shape, num_classes))
    return zeros.scatter(-1, indices.unsqueeze(-1), 1)


class _RefusingWhatBypassesDispatch(TorchFunctionMode):
    """Refuses the reads and writes of a tensor that are no operations, and so go unrecorded."""

    paused = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in HOST_READS and not self.paused:
            raise host_read_error()
        if func == _SET_DATA and _identity(args[0]) != _identity(args[1]):
            raise _error_here("assigns to a tensor's .data", "use copy_ to change it in place")
        if func is torch.nn.functional.one_hot:
            func = _one_hot
        return func(*args, **(kwargs or {}))


class Recording:
    """The operations of one call of a step, which really runs. `undo` reverts what it wrote.

    With `expected`, the first difference from that recording raises CaptureError.
    """

    def __init__(self, expected: "Recording | None" = None) -> None:
        self._expected = expected
        self._calls: list[tuple[Any, Any, Any]] = []
        self._places: list[str] = []  # where each call was made; only in a first recording
        self._results: dict[_Outside, _Result] = {}
        self._outside: dict[_Outside, torch.Tensor] = {}
        self.outside_storages: set[Storage] = set()
        self._made_storages: set[Storage] = set()
        self._guard = _RefusingWhatBypassesDispatch()
        self._written_arguments: dict[Any, list[tuple[int, str]]] = {}
        if expected is not None:
            self._written_arguments = expected._written_arguments
        # Each storage that was written to, as a tensor, and a copy of its old values.
        self.written: dict[Storage, tuple[torch.Tensor, torch.Tensor]] = {}
        # The bytes of each storage that was read, which show a write that no operation declared.
        self._read: dict[Storage, torch.Tensor] = {}
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []  # (leaf, its .grad)

    def record(
        self, step: StepFunction, within: AbstractContextManager[Any] | None = None
    ) -> Sequence[torch.Tensor]:
        """Run the step, inside the context `within` if one is given, and return its outputs."""
        try:
            intercepting = torch_compat.intercepting_operations(self._run_operation)
            with self._guard, intercepting, within or nullcontext():
                outputs = step()
            self._outputs = self._describe(tuple(outputs))
            if self._expected is not None and self._outputs != self._expected._outputs:
                raise CaptureError("the step's operations have changed")
        finally:
            self._results.clear()  # these two hold the memory of every intermediate result
            self._made_storages.clear()
            undeclared = self._undo_undeclared_writes()
        if undeclared:
            raise CaptureError(
                f"it writes to a tensor of shape {undeclared[0]} through NumPy, or by an operation "
                "that does not declare it; use torch's in-place operations"
            )
        return outputs

    @property
    def is_pure(self) -> bool:
        """Whether the step has neither written to an outside tensor nor drawn a random number."""
        draws = any(torch.Tag.nondeterministic_seeded in call[0].tags for call in self._calls)
        return not self.written and not draws

    def has_calls_of(self, other: "Recording") -> bool:
        return self._calls == other._calls

    def undo(self) -> None:
        """Put back the tensors that the step wrote to, and the `.grad` of those that it read."""
        self.undo_writes()
        for leaf, gradient in self._gradients:
            leaf.grad = gradient

    def undo_writes(self) -> None:
        for storage, before in self.written.values():
            storage.copy_(before)

    def keep_current_values(self) -> None:
        """Make `undo_writes` return to the values that the tensors have now."""
        for storage, before in self.written.values():
            before.copy_(storage)

    def _undo_undeclared_writes(self) -> list[tuple[int, ...]]:
        """Put back the tensors that were only read but have changed, and return their shapes."""
        shapes = []
        for identity in self._outside:
            before = self._read.pop(identity.storage, None)
            if before is not None and identity.storage not in self.written:
                now = _as_bytes(identity.storage)
                if not now.equal(before):
                    now.copy_(before)
                    shapes.append(tuple(identity.shape))
        return shapes

    def _run_operation(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if _depends_on_values(func) and (
            func is not torch.ops.aten.index.Tensor
            or any(index is not None and index.dtype == torch.bool for index in args[1])
        ):
            raise host_read_error()
        if func is torch.ops.aten.lift_fresh.default:
            self._guard.paused = True  # this read is ours
            literal = _Literal(args[0].tolist(), args[0].dtype, args[0].device)
            self._guard.paused = False
            call: tuple[Any, Any, Any] = (torch.ops.aten.clone.default, (literal,), {})
        else:
            call = (func, self._describe(args), {k: self._describe(v) for k, v in kwargs.items()})
        self._compare(call)
        if func not in self._written_arguments:
            self._written_arguments[func] = torch_compat.written_arguments(func)
        for index, name in self._written_arguments[func]:
            self._keep_old_values(args[index] if index < len(args) else kwargs.get(name))
        result = func(*args, **kwargs)
        several = isinstance(result, tuple | list)
        for item, tensor in enumerate(result if several else [result]):
            if isinstance(tensor, torch.Tensor):
                identity = _identity(tensor)
                self._results[identity] = _Result(len(self._calls), item if several else None)
                if identity.storage not in self.outside_storages:
                    self._made_storages.add(identity.storage)
        self._calls.append(call)
        if self._expected is None:
            self._places.append(_place_of_call())
        return result

    def _describe(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            identity = _identity(value)
            if identity in self._results:
                return self._results[identity]
            if identity.storage in self._made_storages:
                raise _error_here("uses a tensor that cannot be traced", "use torch operations")
            if identity not in self._outside:
                self._add_outside(identity, value)
            return identity
        if isinstance(value, tuple | list):
            return [self._describe(item) for item in value]
        if isinstance(value, float) and math.isnan(value):
            return math.nan  # always this very object, since no NaN equals another
        return value

    def _add_outside(self, identity: _Outside, tensor: torch.Tensor) -> None:
        storage = identity.storage
        is_first = self._expected is None and storage not in self.outside_storages
        if is_first and storage.nbytes() <= _MOST_BYTES_TO_COMPARE:
            self._read[storage] = _as_bytes(storage).clone()
        if tensor.requires_grad and tensor.is_leaf:
            self._gradients.append((tensor, tensor.grad))
        self._outside[identity] = tensor
        self.outside_storages.add(storage)

    def _compare(self, call: tuple[Any, Any, Any]) -> None:
        if self._expected is not None:
            position = len(self._calls)
            if self._expected._calls[position : position + 1] != [call]:
                if _place_of_call() == _IN_BACKWARD_PASS:
                    raise CaptureError(
                        "its backward pass has changed, through a hook, a detach, the gradient "
                        "mode or requires_grad; multiply by a Schedule instead"
                    )
                raise _error_here(
                    "uses a Python value, a branch or a tensor that has changed",
                    "use a Schedule, or a tensor that is changed in place",
                )

    def _keep_old_values(self, argument: Any) -> None:
        for tensor in argument if isinstance(argument, tuple | list) else [argument]:
            if isinstance(tensor, torch.Tensor):
                key = _identity(tensor).storage
                if key not in self._made_storages and key not in self.written:
                    storage = _whole_storage(tensor)
                    self.written[key] = (storage, storage.clone())

    def as_graph(self) -> tuple[fx.GraphModule, list[torch.Tensor]]:
        """Return the operations as a function, and its arguments: the outside tensors.

        An operation's `meta["place"]` says which line has called it.
        """
        graph = fx.Graph()
        inputs: list[torch.Tensor] = []
        nodes: dict[Any, fx.Node] = {}

        def add_input(tensor: torch.Tensor) -> fx.Node:
            inputs.insert(0, tensor)
            with graph.inserting_before():
                return graph.placeholder(f"input_{len(inputs)}")

        # A compiler takes its arguments not to overlap, so views of one storage enter as one.
        for key in dict.fromkeys(view.storage for view in self._outside):
            views = [view for view in self._outside if view.storage is key]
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
            return [resolve(item) for item in value] if isinstance(value, list | tuple) else value

        places = dict(enumerate((self._expected or self)._places))
        for position, (operation, args, kwargs) in enumerate(self._calls):
            keywords = {name: resolve(value) for name, value in kwargs.items()}
            node = graph.call_function(operation, tuple(resolve(args)), keywords)
            node.meta["place"] = places.get(position, "in the step")
            nodes[_Result(position, None)] = node
        graph.output(tuple(resolve(self._outputs)))
        return fx.GraphModule(torch.nn.Module(), graph), inputs


@contextmanager
def rehearsal(expected: Recording | None = None) -> Iterator[Recording]:
    """Give a recording whose effects on tensors and on torch's random state end with the block."""
    recording = Recording(expected)
    try:
        with preserved_torch_randomness():
            yield recording
    finally:
        recording.undo()


def check_recording_works() -> None:
    """Raise unless this torch lets a Recording see and undo a write, before a real one is made."""
    tensor = torch.zeros(1)
    with rehearsal() as recording:
        recording.record(lambda: [tensor.add_(1)])
    if tensor.any() or not recording.written:
        raise CaptureError(f"torch {torch.__version__} does not let its operations be recorded")
