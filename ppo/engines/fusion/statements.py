"""The compiler's form of a step: a list of statements that read and write views of buffers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "int64_t",
    torch.int32: "int32_t",
    torch.int16: "int16_t",
    torch.int8: "int8_t",
    torch.uint8: "uint8_t",
    torch.bool: "_Bool",
}

Combine = Literal["sum", "max", "min"]


@dataclass(eq=False)
class Buffer:
    """A stretch of memory with `size` elements."""

    dtype: torch.dtype
    size: int
    # The memory of a tensor that outlives the step. None for a temporary, which the planner places.
    storage: torch.UntypedStorage | None = None

    @property
    def is_temporary(self) -> bool:
        return self.storage is None


class Lookup(NamedTuple):
    """A part of an address that is read from a tensor: `index * stride`, for an index < `limit`."""

    indices: "View"
    stride: int
    limit: int


@dataclass(frozen=True)
class View:
    """A tensor within a buffer. Strides and the offset count elements, as torch's do."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    lookups: tuple[Lookup, ...] = ()  # their indices have this view's shape

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def with_axes(self, axes: Sequence[int | None]) -> "View":
        """Return a view with these of the axes, in this order. None adds an axis of size 1."""
        return replace(
            self,
            shape=tuple(1 if axis is None else self.shape[axis] for axis in axes),
            strides=tuple(0 if axis is None else self.strides[axis] for axis in axes),
            lookups=tuple(x._replace(indices=x.indices.with_axes(axes)) for x in self.lookups),
        )

    def unsqueeze(self, *new_axes: int) -> "View":
        """Return a view with axes of size 1 at these positions of the result."""
        old = iter(range(self.ndim))
        positions = range(self.ndim + len(new_axes))
        return self.with_axes([None if axis in new_axes else next(old) for axis in positions])

    def expand(self, shape: Sequence[int]) -> "View":
        """Broadcast the view to `shape`."""
        view = self.unsqueeze(*range(len(shape) - self.ndim))
        axes = zip(view.shape, view.strides, strict=True)
        return replace(
            view,
            shape=tuple(shape),
            strides=tuple(0 if size == 1 else stride for size, stride in axes),
            lookups=tuple(x._replace(indices=x.indices.expand(shape)) for x in view.lookups),
        )

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "View":
        """Return `length` entries along an axis, from `start` on."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, step * self.strides[axis]
        offset = self.offset + start * self.strides[axis]
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    def with_indices(self) -> Iterator["View"]:
        """Yield this view, and those that its lookups read."""
        yield self
        for lookup in self.lookups:
            yield lookup.indices


@dataclass(eq=False)
class Assignment:
    """`target = formula(operands)` at every position of a shape, which all its views have.

    With `combine`, the value is merged into what the target holds. A target that is broadcast
    along an axis makes that a reduction.
    """

    target: View
    formula: str  # a C expression, with {0}, {1}, ... for the operands
    operands: tuple[View, ...]
    combine: Combine | None = None
    # Whether it sums a float32 matrix product, with the axes [batch, row, column, inner].
    is_product: bool = False
    # The axis along which it runs a block of samples at a time. None if it runs whole.
    sample_axis: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.target.shape

    @property
    def reads(self) -> list[View]:
        views = [view for operand in self.operands for view in operand.with_indices()]
        return views + [lookup.indices for lookup in self.target.lookups]

    @property
    def writes(self) -> list[View]:
        return [self.target]


@dataclass(eq=False)
class TorchCall:
    """An operation that is left to torch, between two stretches of native code."""

    function: Callable[..., Any]
    args: Sequence[Any]  # with a View for each tensor
    kwargs: dict[str, Any]
    results: list[View | None]  # where to copy each result; None if it is not needed
    reads: list[View]
    writes: list[View]


Statement = Assignment | TorchCall


def accesses(statement: Statement) -> list[View]:
    return [*statement.reads, *statement.writes]


def views_in(value: Any) -> list[View]:
    """Return the views in an argument, which may be a list."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, View)]


def dependencies(statements: Sequence[Statement]) -> dict[Statement, set[Statement]]:
    """Return, for each statement, the nearest earlier ones that must run before it."""
    last_writer: dict[Buffer, Statement] = {}
    readers: dict[Buffer, list[Statement]] = {}  # since the last write
    found = {}
    for statement in statements:
        buffers = [view.buffer for view in accesses(statement)]
        earlier = {last_writer[buffer] for buffer in buffers if buffer in last_writer}
        for view in statement.reads:
            readers.setdefault(view.buffer, []).append(statement)
        for view in statement.writes:
            earlier.update(readers.pop(view.buffer, []))
            last_writer[view.buffer] = statement
        found[statement] = earlier - {statement}
    return found


def shared_accesses(first: Statement, second: Statement) -> Iterator[tuple[View, View]]:
    """Yield each pair of views, one from each statement, of a buffer that either of them writes."""
    written = {view.buffer for view in [*first.writes, *second.writes]}
    for ours in accesses(first):
        for theirs in accesses(second):
            if ours.buffer is theirs.buffer and ours.buffer in written:
                yield ours, theirs
