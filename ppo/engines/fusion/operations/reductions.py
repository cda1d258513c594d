"""Sums, extremes, norms and variances."""

import math

import torch

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers
from ppo.engines.fusion.statements import Combine, View

# Our sums add one term after another, so their rounding grows faster with the length than torch's.
_MOST_TERMS = 2**17


def _axes(call: Call) -> list[int]:
    """Return the axes that a call reduces: all of them if it names none."""
    if call.dim is None or call.dim == [] or call.self.ndim == 0:
        return list(range(call.self.ndim))
    named = [call.dim] if isinstance(call.dim, int) else call.dim
    return [axis % call.self.ndim for axis in named]


def _reduced_count(call: Call) -> int:
    return math.prod(call.self.shape[axis] for axis in _axes(call))


def _leave_long_to_torch(call: Call) -> None:
    if _reduced_count(call) > _MOST_TERMS:
        raise LeaveToTorch


def _keeping_axes(result: View, call: Call) -> View:
    """Return a result with an axis of size 1 for each that was reduced, as with `keepdim`."""
    return result if result.ndim == call.self.ndim else result.unsqueeze(*_axes(call))


@lowers("sum")
def _sum(code: Emitter, call: Call) -> None:
    _leave_long_to_torch(call)
    values, result = call.self, _keeping_axes(call.result, call)
    code.copy(result, 0)
    # The gradient of a bias. As a product with ones, it gets the quicker kernel.
    if values.ndim == 2 and _axes(call) == [0] and values.dtype == result.dtype == torch.float32:
        code.add_product(result, code.ones(values.shape[0]).unsqueeze(0), values)
    else:
        code.accumulate(result, "sum", "{x}", x=values)


@lowers("mean")
def _mean(code: Emitter, call: Call) -> None:
    _leave_long_to_torch(call)
    total = code.reduce("sum", _axes(call), "{x}", call.result.dtype, x=call.self)
    result = _keeping_axes(call.result, call)
    code.assign(result, "{total} / {count}", total=total, count=_reduced_count(call))


@lowers("var", "std")
def _variance(code: Emitter, call: Call) -> None:
    axes, count, values = _axes(call), _reduced_count(call), call.self
    total = code.reduce("sum", axes, "{x}", torch.float64, x=values)
    mean = code.compute("{total} / {count}", torch.float64, total=total, count=count)
    square = "({x} - {mean}) * ({x} - {mean})"
    squares = code.reduce("sum", axes, square, torch.float64, x=values, mean=mean)
    freedom = max(count - (1 if call.correction is None else call.correction), 0)
    formula = "{squares} / {freedom}" if call.name == "var" else "SQRT({squares} / {freedom})"
    result = _keeping_axes(call.result, call)
    code.assign(result, formula, torch.float64, squares=squares, freedom=freedom)


@lowers("linalg_vector_norm")
def _norm(code: Emitter, call: Call) -> None:
    _leave_long_to_torch(call)
    if call.ord not in (1, 2):
        raise LeaveToTorch
    term, root = ("ABS({x})", "{total}") if call.ord == 1 else ("{x} * {x}", "SQRT({total})")
    total = code.reduce("sum", _axes(call), term, call.result.dtype, x=call.self)
    code.assign(_keeping_axes(call.result, call), root, total=total)


@lowers("any", "all")
def _any_or_all(code: Emitter, call: Call) -> None:
    if call.dim == []:  # which for these two means no axis
        raise LeaveToTorch
    combine: Combine = "max" if call.name == "any" else "min"
    found = code.reduce(combine, _axes(call), "{x}", torch.bool, x=call.self)
    code.copy(_keeping_axes(call.result, call), found)


@lowers("amax", "amin", "max", "min", "argmax", "argmin")
def _extreme(code: Emitter, call: Call) -> None:
    """Lower the largest or smallest value, its first position, or both."""
    values, axes = call.self, _axes(call)
    wants_position = call.name.startswith("arg") or len(call.results) == 2
    if call.other is not None or (wants_position and len(axes) != 1):
        raise LeaveToTorch
    combine: Combine = "max" if call.name.endswith("max") else "min"
    best = code.reduce(combine, axes, "{x}", values.dtype, x=values)
    if not call.name.startswith("arg"):
        code.copy(_keeping_axes(call.result, call), best)
    if wants_position:
        length, others = values.shape[axes[0]], [i for i in range(values.ndim) if i not in axes]
        is_best = code.temporary(values.shape, torch.bool)
        code.assign(is_best, "({x} == {best}) | ({x} != {x})", values.dtype, x=values, best=best)
        first = code.reduce(
            "min",
            axes,
            "{is_best} ? {position} : {length}",
            torch.int64,
            is_best=is_best,
            position=code.positions(length).unsqueeze(*others),
            length=length,
        )
        code.copy(_keeping_axes(call.results[-1], call), first)
