"""Reading and writing at positions that a tensor holds. The native code checks every index."""

from dataclasses import replace

import torch

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers
from ppo.engines.fusion.statements import Lookup, View


def _gathered(source: View, axis: int, indices: View) -> View:
    """Return the view of `source.gather(axis, indices)`."""
    if not source.ndim or source.ndim != indices.ndim or not source.count:
        raise LeaveToTorch
    lookup = Lookup(indices, source.strides[axis], source.shape[axis])
    return replace(source.narrow(axis, 0, 1, step=0), shape=indices.shape, lookups=(lookup,))


def _selected(source: View, axis: int, indices: View) -> View:
    """Return the view of `source[..., indices, ...]`, with the indices at `axis`."""
    if not source.ndim or not source.count:
        raise LeaveToTorch
    before, after = range(axis), range(axis + 1, source.ndim)
    shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    spread = indices.with_axes(
        [*(None for _ in before), *range(indices.ndim), *(None for _ in after)]
    )
    lookup = Lookup(spread.expand(shape), source.strides[axis], source.shape[axis])
    rest = source.with_axes([*before, *[None] * indices.ndim, *after])
    return replace(rest.expand(shape), lookups=(lookup,))


def _as_vector(indices: View) -> View:
    return indices if indices.ndim else indices.unsqueeze(0)


def _start_from_self(code: Emitter, call: Call) -> None:
    if not call.in_place:
        code.copy(call.result, call.self)


@lowers("gather")
def _gather(code: Emitter, call: Call) -> None:
    code.copy(call.result, _gathered(call.self, call.axis, call.index))


@lowers("scatter", "scatter_add")
def _scatter(code: Emitter, call: Call) -> None:
    if call.reduce is not None:
        raise LeaveToTorch
    target = _gathered(call.result, call.axis, call.index)
    source = call.value if call.src is None else replace(call.src, shape=call.index.shape)
    _start_from_self(code, call)
    if call.name == "scatter":
        code.copy(target, source)
    else:
        code.accumulate(target, "sum", "{x}", x=source)


@lowers("index_select")
def _index_select(code: Emitter, call: Call) -> None:
    code.copy(call.result, _selected(call.self, call.axis, _as_vector(call.index)))


@lowers("index_add")
def _index_add(code: Emitter, call: Call) -> None:
    target = _selected(call.result, call.axis, _as_vector(call.index))
    _start_from_self(code, call)
    code.accumulate(target, "sum", "{alpha} * {x}", alpha=call.alpha, x=call.source)


@lowers("index")
def _index(code: Emitter, call: Call) -> None:
    """Lower `tensor[indices]` for one tensor of indices, which may count from the end."""
    given = [(axis, index) for axis, index in enumerate(call.indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype != torch.int64:
        raise LeaveToTorch
    ((axis, index),) = given
    wrapped = code.temporary(index.shape, torch.int64)
    selected = _selected(call.self, axis, wrapped)
    code.assign(wrapped, "{i} < 0 ? {i} + {size} : {i}", i=index, size=call.self.shape[axis])
    code.copy(call.result, selected)


@lowers("embedding")
def _embedding(code: Emitter, call: Call) -> None:
    code.copy(call.result, _selected(call.weight, 0, call.indices))


@lowers("embedding_dense_backward")
def _embedding_backward(code: Emitter, call: Call) -> None:
    if call.scale_grad_by_freq:
        raise LeaveToTorch
    target = _selected(call.result, 0, call.indices)
    code.copy(call.result, 0)
    code.accumulate(target, "sum", "{g}", g=call.grad_output)
    if call.padding_idx >= 0:
        code.copy(call.result.narrow(0, call.padding_idx, 1), 0)
