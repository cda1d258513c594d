"""Cutting the samples into blocks, and finding the statements that can run a block at a time.

Most of a step treats each sample alone, or sums over the samples. Such statements run one after
another on a block of samples, so that their temporaries stay in the cache, and threads can share
the blocks. A wrong guess at the samples' axis costs speed, but changes no result.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ppo.engines.fusion.statements import Assignment, Statement, View

_WIDEST_VECTOR = 16  # in floats; a block is a whole number of vectors on any CPU
_LARGEST_BLOCK = 64
_FEWEST_SAMPLES = 4
_WEIGHT_OF_A_PRODUCT = 1000  # against another statement, in guessing the number of samples


@dataclass(frozen=True)
class Blocks:
    """How the samples are cut up. The last block may be short."""

    samples: int
    size: int
    threads: int

    @property
    def count(self) -> int:
        return math.ceil(self.samples / self.size)

    def is_per_sample(self, view: View, axis: int) -> bool:
        """Whether a buffer is one row for each sample, and a view reads row i at position i."""
        row, left_over = divmod(view.buffer.size, self.samples)
        others = [i for i in range(view.ndim) if i != axis]
        last = view.offset + sum((view.shape[i] - 1) * view.strides[i] for i in others)
        last += sum((lookup.limit - 1) * lookup.stride for lookup in view.lookups)
        return not left_over and view.strides[axis] == row and last < row


def cut_into_blocks(statements: Sequence[Statement], threads: int) -> Blocks:
    """Choose the blocks, and set the `sample_axis` of each assignment that can run on them."""
    assignments = [statement for statement in statements if isinstance(statement, Assignment)]
    samples = _count_samples(assignments)
    count = math.ceil(samples / _LARGEST_BLOCK)
    size = _WIDEST_VECTOR * math.ceil(samples / count / _WIDEST_VECTOR)
    blocks = Blocks(samples, size, min(threads, count))
    if samples >= _FEWEST_SAMPLES:
        for assignment in assignments:
            assignment.sample_axis = _sample_axis(assignment, blocks)
    return blocks


def sums_over_samples(assignment: Assignment) -> bool:
    axis = assignment.sample_axis
    return axis is not None and assignment.target.strides[axis] == 0


def _count_samples(assignments: Sequence[Assignment]) -> int:
    """Guess the number of samples: the commonest number of rows, above all of matrix products."""
    votes: Counter[int] = Counter()
    for assignment in assignments:
        if assignment.is_product:
            batch, rows, *_ = assignment.shape
            left = assignment.operands[0]
            # A layer's input has a row for each sample. The gradient of its weights multiplies by a
            # transposed matrix, and that of its bias by one constant row of ones.
            is_transposed = left.strides[3] != 1
            is_ones = rows == 1 and not left.buffer.is_temporary
            if batch == 1 and not is_transposed and not is_ones:
                votes[rows] += _WEIGHT_OF_A_PRODUCT
        elif assignment.shape:
            votes[assignment.shape[0]] += 1
    return max(votes, key=votes.__getitem__, default=1)


def _sample_axis(assignment: Assignment, blocks: Blocks) -> int | None:
    target = assignment.target
    for axis, size in enumerate(assignment.shape):
        if size != blocks.samples:
            continue
        is_sum = assignment.combine == "sum" and target.strides[axis] == 0
        can_write = blocks.is_per_sample(target, axis) or (is_sum and target.buffer.is_temporary)
        can_read = all(
            not view.buffer.is_temporary
            or view.strides[axis] == 0
            or blocks.is_per_sample(view, axis)
            for view in assignment.reads
        )
        if can_write and can_read:
            return axis
    return None
