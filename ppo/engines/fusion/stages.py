"""Ordering the statements into stages: calls of torch, whole statements, or blocks of samples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from ppo.engines.fusion.blocks import Blocks, sums_over_samples
from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.statements import (
    Assignment,
    Buffer,
    Statement,
    TorchCall,
    View,
    dependencies,
    shared_accesses,
)

_CACHE_LINE = 16  # in floats; two threads must not write to one


class Kind(IntEnum):
    """What a stage holds. Stages take turns in this order, and stage n has the kind n % 3."""

    TORCH = 0
    WHOLE = 1
    BLOCKS = 2


@dataclass
class Stage:
    """Statements of one kind, which run in their recorded order."""

    kind: Kind
    statements: list[Statement]


def give_threads_own_sums(
    statements: Sequence[Statement], blocks: Blocks
) -> tuple[list[Statement], set[Buffer]]:
    """Let each thread sum its samples into its own copy of a total, and add those up in order.

    Returns the new statements, and the buffers that hold one copy for each thread.
    """
    code, per_thread = Emitter(), set()
    for statement in statements:
        is_sum = isinstance(statement, Assignment) and sums_over_samples(statement)
        if blocks.threads == 1 or not is_sum:
            code.statements.append(statement)
            continue
        assert isinstance(statement, Assignment)
        total = statement.target.buffer
        copies = code.temporary([blocks.threads, total.size + _CACHE_LINE], total.dtype)
        per_thread.add(copies.buffer)
        code.copy(copies, 0)
        own_copy = replace(statement.target, buffer=copies.buffer)
        code.statements.append(replace(statement, target=own_copy))
        whole = View(total, (total.size,), (1,))
        code.accumulate(whole, "sum", "{x}", x=copies.narrow(1, 0, total.size))
    return code.statements, per_thread


def schedule(statements: Sequence[Statement], blocks: Blocks) -> list[Stage]:
    """Put each statement in the earliest stage that it can run in."""
    needs = dependencies(statements)
    numbers: dict[Statement, int] = {}
    for statement in statements:
        after = [numbers[x] + _gap(x, statement, blocks) for x in needs[statement]]
        number = max(after, default=0)
        while number % len(Kind) != _kind(statement):
            number += 1
        numbers[statement] = number
    _delay_starting_values(statements, needs, numbers, blocks)
    stages = defaultdict(list)
    for statement in statements:
        stages[numbers[statement]].append(statement)
    return [Stage(Kind(number % len(Kind)), stages[number]) for number in sorted(stages)]


def _kind(statement: Statement) -> Kind:
    if isinstance(statement, TorchCall):
        return Kind.TORCH
    return Kind.WHOLE if statement.sample_axis is None else Kind.BLOCKS


def _gap(first: Statement, second: Statement, blocks: Blocks) -> int:
    """Return by how many stages `second`, which depends on `first`, must at least come later."""
    return 1 if _must_wait(first, second, blocks) else 0


def _must_wait(first: Statement, second: Statement, blocks: Blocks) -> bool:
    """Whether both run on blocks, and yet `second` needs `first` to have finished all of them."""
    if isinstance(first, TorchCall) or isinstance(second, TorchCall):
        return False
    if first.sample_axis is None or second.sample_axis is None:
        return False
    return not all(
        blocks.is_per_sample(ours, first.sample_axis)
        and blocks.is_per_sample(theirs, second.sample_axis)
        for ours, theirs in shared_accesses(first, second)
    )


def _delay_starting_values(
    statements: Sequence[Statement],
    needs: dict[Statement, set[Statement]],
    numbers: dict[Statement, int],
    blocks: Blocks,
) -> None:
    """Move statements that read no temporary to the latest stage that they can run in.

    Otherwise every sum's zeros would be written at the very start, and take up memory from then on.
    """
    in_use = set(numbers.values())
    latest: dict[Statement, int] = {}
    for statement in reversed(statements):
        reads_temporary = any(view.buffer.is_temporary for view in statement.reads)
        is_start = isinstance(statement, Assignment) and not statement.combine
        if is_start and not reads_temporary and statement in latest:
            choices = range(numbers[statement], latest[statement] + 1, len(Kind))
            numbers[statement] = max(in_use.intersection(choices))
        for earlier in needs[statement]:
            limit = numbers[statement] - _gap(earlier, statement, blocks)
            latest[earlier] = min(latest.get(earlier, limit), limit)
