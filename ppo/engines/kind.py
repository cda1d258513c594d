"""What an engine must provide to have a row in the table of engines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import fx

StepFunction = Callable[[], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class Workload:
    """Where a step runs, how often, and how large it is."""

    device: torch.device
    calls: int
    work: int  # the multiply-adds of one call
    ranks: int
    worth_compiling: int  # the number of calls from which a compilation pays
    samples: int = 1  # of one call
    precision: str = "float32"


class NotCovered(Exception):
    """Raised by a builder for something in a recording that it has no code for."""


@runtime_checkable
class Repeatable(Protocol):
    """A fast step with one output, which can loop over many rows without returning to Python."""

    def repeat(self, row: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Run once for each of `rows`, copied into the input `row`. Return the outputs, stacked."""


@runtime_checkable
class DrawsAhead(Protocol):
    """A fast step that can draw the random numbers of many calls before the first of them."""

    def series(self, calls: int) -> Iterator[Sequence[torch.Tensor]]:
        """Draw now what `calls` calls would draw, and return an iterator that makes those calls.

        If it cannot, it draws nothing, and the iterator is empty.
        """


class Builder(Protocol):
    def __call__(self, graph: fx.GraphModule, inputs: list[torch.Tensor], /) -> StepFunction:
        """Return a function that does `graph(*inputs)`, with all its writes, and without gradients.

        It may run the graph, since its writes are undone. Any exception means "cannot be built".
        """


def no_objection(workload: Workload) -> str | None:
    return None


@dataclass(frozen=True)
class EngineKind:
    """One way of running a step."""

    # Turns a recording into a fast step. None runs the step's own Python.
    build: Builder | None
    # Why it cannot run this workload at all; None if it can.
    obstacle: Callable[[Workload], str | None] = no_objection
    # Whether a call overwrites the outputs of the last, so that they must be copied to be kept.
    reuses_outputs: bool = False
    # The type of device on which `auto` considers it, if any.
    auto_on: str | None = None
    # Why `auto` should pass it over although it could run; None if it should not.
    drawback: Callable[[Workload], str | None] = no_objection
    # The reason that `auto` gives for choosing it. `{calls}` is filled in.
    benefit: str = ""

    @property
    def replays(self) -> bool:
        """Whether it runs a recording in place of the step's Python."""
        return self.build is not None
