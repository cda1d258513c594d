"""The few kinds of statement from which every operation is put together."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from ppo.engines.fusion.statements import C_TYPES, Assignment, Buffer, Combine, Statement, View

Operand = View | bool | int | float


def view_of(tensor: torch.Tensor, buffer: Buffer) -> View:
    return View(buffer, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


class Emitter:
    """Collects the statements of a step.

    A formula is a C expression with `{name}` for each named operand, and `{type}` for the C type in
    which it is computed. Operands are views, which are broadcast, or numbers.
    """

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._constants: dict[tuple[str, int], View] = {}

    def temporary(self, shape: Sequence[int], dtype: torch.dtype) -> View:
        """Return a new, contiguous tensor that lives only during the step."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(Buffer(dtype, math.prod(shape)), tuple(shape), strides)

    def ones(self, count: int) -> View:
        return self._constant("ones", torch.ones(count, dtype=torch.float32))

    def positions(self, count: int) -> View:
        """Return the integers from 0 to `count` - 1."""
        return self._constant("positions", torch.arange(count))

    def assign(
        self, target: View, formula: str, dtype: torch.dtype | None = None, /, **operands: Operand
    ) -> None:
        """Set `target` to a formula, computed in `dtype` or else in the target's own type."""
        self._add(target, formula, dtype or target.dtype, operands, None)

    def copy(self, target: View, source: Operand) -> None:
        self.assign(target, "{source}", source=source)

    def compute(self, formula: str, dtype: torch.dtype, /, **operands: Operand) -> View:
        """Return a new tensor that holds a formula's values."""
        result = self.temporary(_broadcast_shape(operands), dtype)
        self.assign(result, formula, **operands)
        return result

    def accumulate(
        self, target: View, combine: Combine, formula: str, /, **operands: Operand
    ) -> None:
        """Merge a formula's values into `target`, over the axes along which it is broadcast."""
        expanded = target.expand(_broadcast_shape(operands | {"": target}))
        self._add(expanded, formula, target.dtype, operands, combine)

    def reduce(
        self,
        combine: Combine,
        axes: Sequence[int],
        formula: str,
        dtype: torch.dtype,
        /,
        **operands: Operand,
    ) -> View:
        """Return the sum, maximum or minimum of a formula over `axes`, which keep a size of 1."""
        shape = _broadcast_shape(operands)
        result = self.temporary([1 if i in axes else n for i, n in enumerate(shape)], dtype)
        self.copy(result, _neutral(combine, dtype))
        self.accumulate(result, combine, formula, **operands)
        return result

    def add_product(self, target: View, left: View, right: View) -> None:
        """Add the matrix product of `left` and `right` to `target`. All may have a batch axis."""
        target, left, right = (x if x.ndim == 3 else x.unsqueeze(0) for x in (target, left, right))
        shape = (*target.shape, left.shape[2])  # [batch, row, column, inner]
        target = target.unsqueeze(3).expand(shape)
        left = left.unsqueeze(2).expand(shape)
        right = right.with_axes([0, None, 2, 1]).expand(shape)
        if math.prod(shape):
            is_product = target.dtype == torch.float32
            self.statements.append(
                Assignment(target, "{0} * {1}", (left, right), "sum", is_product)
            )

    def _add(
        self,
        target: View,
        formula: str,
        dtype: torch.dtype,
        operands: dict[str, Operand],
        combine: Combine | None,
    ) -> None:
        if not target.count:
            return
        long_axes = [axis for axis, size in enumerate(target.shape) if size > 1]
        views: list[View] = []
        terms = {"type": C_TYPES[dtype]}
        for name, operand in operands.items():
            if isinstance(operand, View):
                term = f"{{{len(views)}}}"
                views.append(self._safe_to_read(operand, target, combine).with_axes(long_axes))
            else:
                term = _literal(operand)
            terms[name] = f"(({C_TYPES[dtype]}){term})"
        statement = Assignment(
            target.with_axes(long_axes), formula.format(**terms), tuple(views), combine
        )
        self.statements.append(statement)

    def _safe_to_read(self, operand: View, target: View, combine: Combine | None) -> View:
        """Broadcast an operand, or a copy of it if the loop could overwrite what it has to read."""
        expanded = operand.expand(target.shape)
        is_in_place = expanded == target.expand(target.shape) and not (combine or target.lookups)
        if operand.buffer is not target.buffer or is_in_place:
            return expanded
        return self.compute("{x}", operand.dtype, x=operand).expand(target.shape)

    def _constant(self, kind: str, values: torch.Tensor) -> View:
        buffer = Buffer(values.dtype, len(values), values.untyped_storage())
        return self._constants.setdefault((kind, len(values)), view_of(values, buffer))


def _broadcast_shape(operands: dict[str, Operand]) -> tuple[int, ...]:
    # Not torch's function of this name, whose first call imports SymPy.
    return np.broadcast_shapes(*(x.shape for x in operands.values() if isinstance(x, View)))


def _neutral(combine: Combine, dtype: torch.dtype) -> float | int:
    if combine == "sum":
        return 0
    if dtype.is_floating_point:
        return -math.inf if combine == "max" else math.inf
    if dtype == torch.bool:
        return combine == "min"
    return torch.iinfo(dtype).min if combine == "max" else torch.iinfo(dtype).max


def _literal(number: float) -> str:
    """Write a number in C. Only its value gets there, never the text of a user's own type."""
    if isinstance(number, int):
        value = int.__int__(number)
        return "INT64_MIN" if value == -(2**63) else f"{value:d}LL"
    if math.isnan(number):
        return '__builtin_nan("")'
    if math.isinf(number):
        return "__builtin_inf()" if number > 0 else "-__builtin_inf()"
    return float.__repr__(number)
