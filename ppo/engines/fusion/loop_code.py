"""The C function of one loop. It names no address, so loops that are alike share a function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ppo.engines.fusion.statements import C_TYPES, Assignment, Buffer, View

_COMBINED = {"sum": "{0} + {1}", "max": "MAX({0}, {1})", "min": "MIN({0}, {1})"}


class LoopCode(NamedTuple):
    """A function's parameters and body, and the views to pass for its pointers."""

    text: str
    pointers: list[View]


class _Axis(NamedTuple):
    length: int | str  # a constant, or the name of the parameter that holds it
    strides: dict[View, int]


def write_loop(
    assignments: Sequence[Assignment], lengths: Sequence[int | str], variables: set[Buffer]
) -> LoopCode:
    """Write a function that runs assignments over axes of these `lengths`.

    It takes `samples` and the pointers, and returns whether an index was out of range.
    """
    used = [view for x in assignments for view in (x.target, *x.reads)]
    views = list(dict.fromkeys(view for view in used if view.buffer not in variables))
    written = {assignment.target.buffer for assignment in assignments}
    axes = _order_axes(lengths, views, assignments[0])
    body = _Body(views, axes, variables)
    loops = [f"for (long i{n} = 0; i{n} < {axis.length}; i{n}++)" for n, axis in enumerate(axes)]

    first = assignments[0]
    if first.combine and axes and not axes[-1].strides[first.target] and not first.target.lookups:
        lines = _nested(loops[:-1], _reduction(first, loops[-1], body))
    else:
        for assignment in assignments:
            body.assign(assignment)
        lines = _nested(loops, body.lines)
    parameters = [
        f"{'' if view.buffer in written else 'const '}{_stored_type(view)} *restrict p{number}"
        for number, view in enumerate(views)
    ]
    head = f"({', '.join(['long samples', *parameters])})"
    return LoopCode("\n".join(_nested([head], ["int bad = 0;", *lines, "return bad;"])), views)


def _stored_type(view: View) -> str:
    """Return the C type of a view's elements. gcc does not vectorise loads of a _Bool."""
    return C_TYPES[view.dtype].replace("_Bool", "uint8_t")


def _reduction(assignment: Assignment, inner_loop: str, body: "_Body") -> list[str]:
    """Return the lines of an innermost loop that reduces into a variable."""
    assert assignment.combine is not None
    c_type = C_TYPES[assignment.target.dtype]
    target = body.element(assignment.target, skip_innermost=True)
    value = body.evaluate(assignment)
    step = f"total = {_COMBINED[assignment.combine].format('total', value)};"
    lines = _nested([inner_loop], [*body.lines, step])
    if assignment.combine == "sum" and assignment.target.dtype.is_floating_point:
        # This allows one partial sum for each lane of a vector, and no other reordering.
        lines.insert(0, "#pragma omp simd reduction(+ : total) reduction(| : bad)")
    return [f"{c_type} total = {target};", *lines, f"{target} = total;"]


def _order_axes(
    lengths: Sequence[int | str], views: Sequence[View], first: Assignment
) -> list[_Axis]:
    """Order the axes so that the innermost is contiguous, and join those that can be joined."""
    axes = [
        _Axis(length, {view: view.strides[number] for view in views})
        for number, length in enumerate(lengths)
        if length != 1
    ]
    # A scatter keeps its order, since of two writes to one element the later must win.
    is_scatter = bool(first.target.lookups) and first.combine is None
    if not is_scatter:
        axes.sort(key=lambda axis: -sum(axis.strides.values()))
    joined: list[_Axis] = []
    for axis in axes:
        outer = joined[-1] if joined else None
        if (
            outer is not None
            and isinstance(outer.length, int)
            and isinstance(axis.length, int)
            and all(outer.strides[view] == axis.strides[view] * axis.length for view in views)
        ):
            joined[-1] = _Axis(outer.length * axis.length, axis.strides)
        else:
            joined.append(axis)
    return joined


def _nested(heads: Sequence[str], lines: Sequence[str]) -> list[str]:
    for head in reversed(heads):
        lines = [f"{head} {{", *(f"    {line}" for line in lines), "}"]
    return list(lines)


class _Body:
    """The lines that run at one position. Each value is loaded once, into a variable of its own.

    A compiler vectorises `a ? b : c` only if no load hides in a branch.
    """

    def __init__(self, views: list[View], axes: list[_Axis], variables: set[Buffer]) -> None:
        self.lines: list[str] = []
        self._views, self._axes, self._variables = views, axes, variables
        self._values: dict[View, str] = {}

    def element(self, view: View, skip_innermost: bool = False) -> str:
        """Return the C for a view's element at this position."""
        axes = self._axes[:-1] if skip_innermost else self._axes
        terms = [
            f"i{n} * {axis.strides[view]}" for n, axis in enumerate(axes) if axis.strides[view]
        ]
        for indices, stride, limit in view.lookups:
            index = self._load(indices)
            outside = self._define("int", f"{index} < 0 || {index} >= {limit}")
            self.lines.append(f"bad |= {outside};")
            terms.append(f"({outside} ? 0 : {index}) * {stride}L")
        return f"p{self._views.index(view)}[{' + '.join(terms) or 0}]"

    def evaluate(self, assignment: Assignment) -> str:
        """Compute an assignment's formula, and return the variable that holds its value."""
        operands = [self._load(view) for view in assignment.operands]
        return self._define(C_TYPES[assignment.target.dtype], assignment.formula.format(*operands))

    def assign(self, assignment: Assignment) -> None:
        target, value = assignment.target, self.evaluate(assignment)
        if assignment.combine is not None:
            combined = _COMBINED[assignment.combine].format(self._load(target), value)
            value = self._define(C_TYPES[target.dtype], combined)
        if target.buffer not in self._variables:
            self.lines.append(f"{self.element(target)} = {value};")
        self._values[target] = value

    def _load(self, view: View) -> str:
        if view not in self._values:
            self._values[view] = self._define(_stored_type(view), self.element(view))
        return self._values[view]

    def _define(self, c_type: str, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{c_type} {name} = {expression};")
        return name


def transposed_view(view: View, sample_axis: int, block_size: int) -> View:
    """Return a view of one block of a buffer that is stored as [block, feature, sample]."""
    strides = [stride * block_size for stride in view.strides]
    strides[sample_axis] = 1
    lookups = tuple(x._replace(stride=x.stride * block_size) for x in view.lookups)
    return replace(view, strides=tuple(strides), offset=view.offset * block_size, lookups=lookups)
