"""Giving each temporary a place in memory that is allocated once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ppo.engines.fusion.blocks import Blocks
from ppo.engines.fusion.loops import LoopStage
from ppo.engines.fusion.statements import Buffer, TorchCall, View, accesses

_ALIGNMENT = 64  # bytes: a cache line, and the widest vector
SHARED, SCRATCH, _FIRST_OUTSIDE = 0, 1, 2  # places in `MemoryPlan.storages`


class Place(NamedTuple):
    """Where a buffer starts."""

    storage: int  # its number in `MemoryPlan.storages`
    offset: int  # in bytes


class _Lifetime(NamedTuple):
    first: int
    last: int
    stages: frozenset[int]


class MemoryPlan:
    """The places of all buffers. Temporaries whose lifetimes do not overlap share one.

    A transposed temporary that one stage alone uses lives only as long as a block does. It lies in
    the scratch memory, which has room for one block for each thread.
    """

    def __init__(
        self,
        stages: Sequence[LoopStage | list[TorchCall]],
        blocks: Blocks,
        transposed: set[Buffer],
        variables: set[Buffer],
    ) -> None:
        self.places: dict[Buffer, Place] = {}
        self._blocks, self._transposed = blocks, transposed
        lifetimes, spans = _find_lifetimes(stages)
        shared, scratch = {}, {}
        outside: list[torch.UntypedStorage] = []
        for buffer, (first, last, in_stages) in lifetimes.items():
            if buffer.storage is not None:
                self.places[buffer] = Place(_FIRST_OUTSIDE + len(outside), 0)
                outside.append(buffer.storage)
            elif buffer in variables:
                continue
            elif buffer in transposed and len(in_stages) == 1:
                scratch[buffer] = first, last
            else:  # a stage on blocks comes back to it for every block
                shared[buffer] = spans[first][0], spans[last][1]
        shared_bytes = self._place(shared, SHARED)
        self.scratch_bytes = self._place(scratch, SCRATCH)  # for each thread
        sizes = shared_bytes, self.scratch_bytes * blocks.threads
        own = [torch.zeros(size, dtype=torch.uint8).untyped_storage() for size in sizes]
        self.storages = own + outside

    def tensor(self, view: View) -> torch.Tensor:
        """Return a tensor on the memory of a view, which must not be transposed."""
        storage, offset = view.buffer.storage, view.offset
        if storage is None:
            place = self.places[view.buffer]
            storage = self.storages[place.storage]
            offset += place.offset // view.dtype.itemsize
        return torch.empty(0, dtype=view.dtype).set_(storage, offset, view.shape, view.strides)

    def _place(self, lifetimes: dict[Buffer, tuple[int, int]], storage: int) -> int:
        """Place buffers in one storage, and return its size.

        Only a buffer of the same type takes over a place. The end of a short block then holds old
        floats and not old integers, which would read as slow, subnormal floats.
        """
        end = 0
        # By type and size: the time until which each place is taken, by its offset.
        taken: dict[tuple[torch.dtype, int], dict[int, int]] = defaultdict(dict)
        for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1]):
            size = self._bytes(buffer, storage)
            places = taken[buffer.dtype, size]
            free = [offset for offset, until in places.items() if until < first]
            offset = max(free, key=places.__getitem__, default=end)  # the latest is in the cache
            end = max(end, offset + size)
            places[offset] = last
            self.places[buffer] = Place(storage, offset)
        return end

    def _bytes(self, buffer: Buffer, storage: int) -> int:
        blocks, size = self._blocks, buffer.size
        if buffer in self._transposed:
            count = 1 if storage == SCRATCH else blocks.count
            size = count * blocks.size * (size // blocks.samples)
        return _ALIGNMENT * math.ceil(size * buffer.dtype.itemsize / _ALIGNMENT)


def _find_lifetimes(
    stages: Sequence[LoopStage | list[TorchCall]],
) -> tuple[dict[Buffer, _Lifetime], list[tuple[int, int]]]:
    """Return when each buffer is used, in a time that counts the loops and calls.

    Also returns, for each time, the first and last time of the stage on blocks that it lies in, or
    else that time twice.
    """
    lifetimes: dict[Buffer, _Lifetime] = {}
    spans: list[tuple[int, int]] = []
    for number, stage in enumerate(stages):
        if isinstance(stage, LoopStage):
            steps, repeats = [loop.views for loop in stage.loops], stage.on_blocks
        else:
            steps, repeats = [accesses(call) for call in stage], False
        start = len(spans)
        for time, views in enumerate(steps, start):
            spans.append((start, start + len(steps) - 1) if repeats else (time, time))
            for view in views:
                first, _, in_stages = lifetimes.get(view.buffer, (time, time, frozenset()))
                lifetimes[view.buffer] = _Lifetime(first, time, in_stages | {number})
    return lifetimes, spans
