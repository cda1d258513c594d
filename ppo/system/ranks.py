"""The interface to the processes (ranks) that train one agent, and the usual case of just one."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeVar, cast

import torch

from ppo.errors import PPOError

Value = TypeVar("Value")

MEAN_OPERATION = "ppo::mean_over_ranks"  # the name under which an engine sees `Ranks.mean`


class Ranks(Protocol):
    """Lets the processes of a job exchange values. All must make the same calls in the same order.

    Between gradient steps they talk through `gather` alone. So a rank that fails there can call
    `fail` in place of whichever call comes next, and all ranks stop with its error.
    """

    rank: int  # of this process, from 0
    size: int  # the number of processes

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which alone evaluates and writes the run's folder."""
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's value, or raise the error of a rank that has failed."""

    def from_rank0(self, function: Callable[[], Value]) -> Value:
        """Call `function` on rank 0 alone, and return its result on every rank."""
        return cast(Value, self.gather(function() if self.leads else None)[0])

    def mark_known_to_all(self, error: PPOError, rank: int) -> PPOError:
        """Mark an error of that rank as one that every rank is about to raise."""

    def fail(self, error: BaseException) -> None:
        """Tell the other ranks of an error, unless that cannot be done or they know already."""

    def connect(self, device: torch.device) -> None:
        """Get ready to exchange tensors on that device."""

    def stepping(self) -> AbstractContextManager[None]:
        """Mark a block of gradient steps. After an error in it, the others cannot be told."""

    def rehearsing(self) -> AbstractContextManager[None]:
        """Mark a block in which each rank tries a step out alone, so `mean` exchanges nothing."""

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """Average a tensor over the ranks, within `stepping`."""

    def means(self, scalars: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Average each scalar over the ranks. A bool is true if it is true on any rank."""

    def broadcast_from_rank0(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite the tensors with rank 0's, so that the ranks' rounding cannot drift apart."""


class OneProcess(Ranks):
    """The ranks of a run without torchrun, where there is nobody to exchange anything with."""

    rank, size = 0, 1

    def gather(self, value: Value) -> list[Value]:
        return [value]

    def mark_known_to_all(self, error: PPOError, rank: int) -> PPOError:
        return error

    def fail(self, error: BaseException) -> None:
        pass

    def connect(self, device: torch.device) -> None:
        pass

    def stepping(self) -> AbstractContextManager[None]:
        return nullcontext()

    def rehearsing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def means(self, scalars: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return scalars

    def broadcast_from_rank0(self, tensors: Iterable[torch.Tensor]) -> None:
        pass


ONE_PROCESS = OneProcess()
