"""Operations that copy tensors into parts of another."""

import math

import torch

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers


@lowers("cat", "stack")
def _join(code: Emitter, call: Call) -> None:
    axis, start = call.dim % call.result.ndim, 0
    for part in call.tensors:
        if call.name == "stack":
            part = part.unsqueeze(axis)
        if part.count:
            code.copy(call.result.narrow(axis, start, part.shape[axis]), part)
            start += part.shape[axis]


@lowers("constant_pad_nd")
def _pad(code: Emitter, call: Call) -> None:
    if min(call.pad, default=0) < 0:
        raise LeaveToTorch
    inside = call.result
    for from_end, before in enumerate(call.pad[::2], 1):
        inside = inside.narrow(-from_end, before, call.self.shape[-from_end])
    code.copy(call.result, call.value)
    code.copy(inside, call.self)


@lowers("roll")
def _roll(code: Emitter, call: Call) -> None:
    if len(call.dims) != 1 or not call.self.count or not call.self.ndim:
        raise LeaveToTorch
    axis, size = call.dims[0], call.self.shape[call.dims[0]]
    moved = call.shifts[0] % size  # from the end to the start
    kept = size - moved
    code.copy(call.result.narrow(axis, 0, moved), call.self.narrow(axis, kept, moved))
    code.copy(call.result.narrow(axis, moved, kept), call.self.narrow(axis, 0, kept))


@lowers("slice_backward")
def _slice_backward(code: Emitter, call: Call) -> None:
    start, _, step = slice(call.start, call.end, call.step).indices(call.result.shape[call.dim])
    length = call.grad_output.shape[call.dim]
    code.copy(call.result, 0)
    code.copy(call.result.narrow(call.dim, start, length, step), call.grad_output)


@lowers("select_backward")
def _select_backward(code: Emitter, call: Call) -> None:
    axis = call.dim % call.result.ndim
    place = call.result.narrow(axis, call.index % call.result.shape[axis], 1)
    code.copy(call.result, 0)
    code.copy(place, call.grad_output.unsqueeze(axis))


@lowers("arange")
def _arange(code: Emitter, call: Call) -> None:
    exact = torch.float64 if call.result.dtype.is_floating_point else torch.int64
    positions = code.positions(math.prod(call.result.shape))
    start, step = call.start or 0, call.step or 1
    code.assign(call.result, "{start} + {step} * {i}", exact, start=start, step=step, i=positions)
