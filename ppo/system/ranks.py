"""The processes that torchrun has started to train one agent. Without torchrun, a team of one."""

import atexit
import io
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from ppo.errors import PPOError
from ppo.system.machine import torchrun_job

Value = TypeVar("Value")
_FEW_NUMBERS = 2**19  # for which latency counts, and gloo's gather has less than its reduce
_PATIENCE = timedelta(hours=2)  # for a rank that lives but is busy, as rank 0 is when it evaluates


class Team:
    """Every rank must make the same calls in the same order.

    Between gradient steps they talk through `gather` alone. So a rank that fails there can `fail`
    in place of whichever call comes next, and all ranks stop with its error.
    """

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self.rehearsing = False  # an engine is trying a step out, each rank on its own
        self._talk: Any = None  # gloo, for Python objects
        self._gradients: dict[str, Any] = {}  # by the type of device
        self._cut_off = False

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def join(self) -> None:
        if self._talk is not None or torchrun_job() is None or int(os.environ["WORLD_SIZE"]) == 1:
            return
        if not distributed.is_initialized():
            store, rank, size = next(rendezvous("env://"))
            # torchrun keeps its store over restarts, with the addresses of the dead ranks in it.
            attempt = PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
            distributed.init_process_group("gloo", store=attempt, rank=rank, world_size=size)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._talk = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        self._mean = _mean_operation(self)
        atexit.register(self._leave)

    def _leave(self) -> None:
        """End the groups' threads, which happens with the last reference to each group.

        A thread that frees its last message while Python is shutting down aborts the process.
        """
        groups = {"talk": self._talk, **self._gradients}
        self._talk, self._gradients = None, {}
        for name, group in groups.items() if distributed.is_initialized() else ():
            if name != "cuda" or not self._cut_off:  # NCCL would wait for the lost ranks
                distributed.destroy_process_group(group)

    def connect(self, device: torch.device) -> None:
        """Get ready to average tensors on that device."""
        if self.size > 1 and device.type not in self._gradients:
            if device.type == "cuda":
                torch.cuda.set_device(device)
            backend = "nccl" if device.type == "cuda" else "gloo"
            self._gradients[device.type] = distributed.new_group(backend=backend)

    def gather(self, value: Value) -> list[Value]:
        """Each rank's value, or the error of one that has failed."""
        if self.size == 1:
            return [value]
        values = self._exchange(value)
        for rank, each in enumerate(values):
            if isinstance(each, _Failure):
                raise self.agreed(each.error, rank)
        return values

    def agreed(self, error: PPOError, rank: int) -> PPOError:
        """Mark an error of that rank as one that every rank is about to raise."""
        if self.size > 1:
            vars(error)["known_to_team"] = True
            error.add_note(f"  on rank:      {rank}")
        return error

    def from_leader(self, function: Callable[[], Value]) -> Value:
        """What `function` returns on rank 0, where alone it runs."""
        return self.gather(function() if self.leads else None)[0]  # type: ignore[return-value]

    def fail(self, error: BaseException) -> None:
        """Tell the others, unless that cannot be done or they know already."""
        if isinstance(error, KeyboardInterrupt):  # they have had the signal too
            self._cut_off = self.size > 1
        elif self.size > 1 and not vars(error).get("known_to_team"):
            if not isinstance(error, PPOError):
                error = PPOError("".join(traceback.format_exception(error)).rstrip())
            with suppress(PPOError):
                self._exchange(_Failure(error))

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """A block of gradient steps. After an error in it, the others cannot be told."""
        try:
            yield
        except BaseException:
            self._cut_off = self.size > 1
            raise

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """Within `stepping`. An engine records it as one operation."""
        return tensor if self.size == 1 else self._mean(tensor)

    def means(self, scalars: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Of each scalar, without its gradient; a bool is true if it is so anywhere."""
        if self.size == 1:
            return scalars
        means = self.mean(torch.stack([each.detach().float() for each in scalars.values()]))
        pairs = zip(scalars.items(), means.unbind(), strict=True)
        return {name: mean > 0 if own.dtype == torch.bool else mean for (name, own), mean in pairs}

    def copy_leaders(self, tensors: Iterable[torch.Tensor]) -> None:
        """Within `stepping`. It removes what different machines have rounded differently."""
        for tensor in tensors if self.size > 1 else ():
            own = tensor.detach().contiguous()
            with self._linked():
                distributed.broadcast(own, 0, self._gradients[own.device.type])
            tensor.detach().copy_(own)

    def _exchange(self, value: Any) -> list[Any]:
        """Through torch.save: plain pickle fails on unsigned tensors, and keeps a GPU's number."""
        content, messages = io.BytesIO(), [b""] * self.size
        torch.save(value, content)
        with self._linked():
            distributed.all_gather_object(messages, content.getvalue(), self._talk)
        return [
            value if rank == self.rank else torch.load(io.BytesIO(each), "cpu", weights_only=False)
            for rank, each in enumerate(messages)
        ]

    @contextmanager
    def _linked(self) -> Iterator[None]:
        try:
            if self._cut_off:
                raise RuntimeError("one of them has stopped")
            yield
        except RuntimeError as error:
            self._cut_off = True
            cause = str(error).splitlines()[0]
            raise PPOError(f"Rank {self.rank} has lost the other ranks: {cause}") from error


class _Failure:
    def __init__(self, error: PPOError) -> None:
        self.error = error


def _mean_operation(team: Team) -> Callable[[torch.Tensor], torch.Tensor]:
    @torch.library.custom_op("ppo::mean_over_ranks", mutates_args=())
    def mean(tensor: torch.Tensor) -> torch.Tensor:
        if team.rehearsing:
            return tensor.clone()
        result = tensor / team.size
        group = team._gradients[tensor.device.type]
        with team._linked():
            if tensor.is_cpu and tensor.numel() * team.size <= _FEW_NUMBERS:
                shares = [torch.empty_like(result) for _ in range(team.size)]
                distributed.all_gather(shares, result, group)
                return torch.stack(shares).sum(0)
            distributed.all_reduce(result, group=group)
        return result

    mean.register_fake(torch.empty_like)
    return mean


TEAM = Team()
