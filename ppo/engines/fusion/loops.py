"""Merging assignments into loops, so that fewer results travel through memory."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ppo.engines.fusion.blocks import Blocks, sums_over_samples
from ppo.engines.fusion.stages import Kind, Stage
from ppo.engines.fusion.statements import (
    Assignment,
    Buffer,
    Statement,
    TorchCall,
    View,
    accesses,
    dependencies,
    shared_accesses,
)

_LONGEST_TRANSPOSED_ROW = 4096  # a longer row, such as an image, is better left as it is


@dataclass(eq=False)
class Loop:
    """Assignments of one shape, which run one after another at each position."""

    assignments: list[Assignment]
    # Whether it may run over a whole block even where the last block is short. Its length is then
    # a constant number of vectors. What it computes past the last sample is never read.
    is_padded: bool

    @property
    def first(self) -> Assignment:
        return self.assignments[0]

    @property
    def views(self) -> list[View]:
        return [view for assignment in self.assignments for view in accesses(assignment)]


@dataclass
class LoopStage:
    """A stage of native code."""

    on_blocks: bool
    loops: list[Loop]


def find_transposed(stages: Sequence[Stage], blocks: Blocks) -> set[Buffer]:
    """Return the temporaries that only blocks use. They are stored as [block, feature, sample].

    With the samples innermost, every loop fills whole vectors, however few features there are.
    """
    usable: dict[Buffer, bool] = {}
    for statement in (statement for stage in stages for statement in stage.statements):
        axis = statement.sample_axis if isinstance(statement, Assignment) else None
        for view in accesses(statement):
            fits = axis is not None and blocks.is_per_sample(view, axis)
            usable[view.buffer] = usable.get(view.buffer, view.buffer.is_temporary) and fits
    longest = _LONGEST_TRANSPOSED_ROW * blocks.samples
    return {buffer for buffer, fits in usable.items() if fits and buffer.size <= longest}


def merge_loops(
    stages: Sequence[Stage], transposed: set[Buffer]
) -> list[LoopStage | list[TorchCall]]:
    """Return the stages with their assignments merged into loops."""
    merged: list[LoopStage | list[TorchCall]] = []
    for stage in stages:
        if stage.kind == Kind.TORCH:
            merged.append([x for x in stage.statements if isinstance(x, TorchCall)])
        else:
            assignments = [x for x in stage.statements if isinstance(x, Assignment)]
            merged.append(LoopStage(stage.kind == Kind.BLOCKS, _merge(assignments, transposed)))
    return merged


def find_variables(stages: Sequence[LoopStage | list[TorchCall]]) -> set[Buffer]:
    """Return the temporaries that only one loop uses. They become local variables of the C."""
    users: dict[Buffer, set[Loop | TorchCall]] = defaultdict(set)
    candidates: set[Buffer] = set()
    for stage in stages:
        if isinstance(stage, LoopStage):
            for loop in stage.loops:
                for view in loop.views:
                    users[view.buffer].add(loop)
                candidates.update(x.target.buffer for x in loop.assignments if _writes_in_order(x))
        else:
            for call in stage:
                for view in accesses(call):
                    users[view.buffer].add(call)
    return {buffer for buffer in candidates if buffer.is_temporary and len(users[buffer]) == 1}


def _merge(assignments: Sequence[Assignment], transposed: set[Buffer]) -> list[Loop]:
    """Add each assignment to the last loop that it needs, or else to the newest, if it fits."""
    needs = dependencies(assignments)
    loops: list[Loop] = []
    places: dict[Statement, int] = {}
    for assignment in assignments:
        newest = len(loops) - 1
        last_needed = max((places[x] for x in needs[assignment]), default=newest)
        if loops and _fits(assignment, loops[last_needed], transposed):
            place = last_needed
        elif loops and _fits(assignment, loops[newest], transposed):
            place = newest
        else:
            place = len(loops)
            loops.append(Loop([], _is_padded(assignment, transposed)))
        loops[place].assignments.append(assignment)
        places[assignment] = place
    return loops


def _fits(assignment: Assignment, loop: Loop, transposed: set[Buffer]) -> bool:
    if not (_writes_in_order(assignment) and _writes_in_order(loop.first)):
        return False
    if _signature(assignment, transposed) != _signature(loop.first, transposed):
        return False
    # Each position may depend only on what the loop has done at that same position.
    pairs = (pair for other in loop.assignments for pair in shared_accesses(other, assignment))
    return all(ours == theirs for ours, theirs in pairs)


def _writes_in_order(assignment: Assignment) -> bool:
    """Whether it writes each element of its target once, and in order."""
    return assignment.combine is None and not assignment.target.lookups


def _has_lookups(assignment: Assignment) -> bool:
    return any(view.lookups for view in accesses(assignment))


def _signature(assignment: Assignment, transposed: set[Buffer]) -> Hashable:
    """Return what assignments must share for their loop to be as fast as each alone."""
    is_padded = _is_padded(assignment, transposed)
    return assignment.shape, assignment.sample_axis, is_padded, _has_lookups(assignment)


def _is_padded(assignment: Assignment, transposed: set[Buffer]) -> bool:
    axis = assignment.sample_axis
    if axis is None or sums_over_samples(assignment) or _has_lookups(assignment):
        return False
    return all(x.buffer in transposed or x.strides[axis] == 0 for x in accesses(assignment))
