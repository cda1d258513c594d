"""The ranks of a job that torchrun has started. Only such a job imports this module."""

import atexit
import io
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from ppo.errors import PPOError
from ppo.system.ranks import MEAN_OPERATION, Ranks, Value

_FEW_NUMBERS = 2**19  # for which latency counts, and gloo's gather has less than its reduce
_PATIENCE = timedelta(hours=2)  # for a rank that lives but is busy, as rank 0 is when it evaluates


class TorchrunRanks(Ranks):
    """Joins torchrun's job, and talks to the other ranks through torch.distributed."""

    def __init__(self) -> None:
        if not distributed.is_initialized():
            store, rank, size = next(rendezvous("env://"))
            # torchrun keeps its store over restarts, with the addresses of the dead ranks in it.
            attempt = PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
            distributed.init_process_group("gloo", store=attempt, rank=rank, world_size=size)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._object_group: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        self._tensor_groups: dict[str, Any] = {}  # by the type of device
        self._rehearsing = self._cut_off = False
        self._mean_operation = self._register_mean()
        atexit.register(self._leave)

    def gather(self, value: Value) -> list[Value]:
        values = self._exchange(value)
        for rank, received in enumerate(values):
            if isinstance(received, _Failure):
                raise self.mark_known_to_all(received.error, rank)
        return values

    def mark_known_to_all(self, error: PPOError, rank: int) -> PPOError:
        vars(error)["known_to_all_ranks"] = True
        error.add_note(f"  on rank:      {rank}")
        return error

    def fail(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):  # they have had the signal too
            self._cut_off = True
        elif not vars(error).get("known_to_all_ranks"):
            if not isinstance(error, PPOError):
                error = PPOError("".join(traceback.format_exception(error)).rstrip())
            with suppress(PPOError):
                self._exchange(_Failure(error))

    def connect(self, device: torch.device) -> None:
        if device.type not in self._tensor_groups:
            if device.type == "cuda":
                torch.cuda.set_device(device)
            # Windows has no NCCL, but gloo takes GPU tensors too.
            has_nccl = device.type == "cuda" and distributed.is_nccl_available()
            backend = "nccl" if has_nccl else "gloo"
            self._tensor_groups[device.type] = distributed.new_group(backend=backend)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._cut_off = True
            raise

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        self._rehearsing = True
        try:
            yield
        finally:
            self._rehearsing = False

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._mean_operation(tensor)

    def means(self, scalars: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        stacked = self.mean(torch.stack([scalar.detach().float() for scalar in scalars.values()]))
        return {
            name: mean > 0 if scalar.dtype == torch.bool else mean
            for (name, scalar), mean in zip(scalars.items(), stacked.unbind(), strict=True)
        }

    def broadcast_from_rank0(self, tensors: Iterable[torch.Tensor]) -> None:
        alike: dict[tuple[str, torch.dtype], list[torch.Tensor]] = {}  # each list is one message
        for tensor in tensors:
            alike.setdefault((tensor.device.type, tensor.dtype), []).append(tensor.detach())
        for (kind, _), members in alike.items():
            flat = torch.cat([tensor.flatten() for tensor in members])
            with self._linked():
                distributed.broadcast(flat, 0, self._tensor_groups[kind])
            if not self.leads:
                pieces = flat.split([tensor.numel() for tensor in members])
                for tensor, piece in zip(members, pieces, strict=True):
                    tensor.copy_(piece.view(tensor.shape))

    def _register_mean(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """Make the average a torch operation, so that an engine can record it as one."""

        @torch.library.custom_op(MEAN_OPERATION, mutates_args=())
        def mean(tensor: torch.Tensor) -> torch.Tensor:
            if self._rehearsing:
                return tensor.clone()
            result = tensor / self.size
            group = self._tensor_groups[tensor.device.type]
            with self._linked():
                if tensor.is_cpu and tensor.numel() * self.size <= _FEW_NUMBERS:
                    shares = [torch.empty_like(result) for _ in range(self.size)]
                    distributed.all_gather(shares, result, group)
                    return torch.stack(shares).sum(0)
                distributed.all_reduce(result, group=group)
            return result

        mean.register_fake(torch.empty_like)
        return mean

    def _exchange(self, value: Any) -> list[Any]:
        """Send a value to all ranks, and return theirs."""
        # Through torch.save: plain pickle fails on unsigned tensors, and keeps a GPU's number.
        content, messages = io.BytesIO(), [b""] * self.size
        torch.save(value, content)
        with self._linked():
            distributed.all_gather_object(messages, content.getvalue(), self._object_group)
        return [
            value if rank == self.rank else torch.load(io.BytesIO(sent), "cpu", weights_only=False)
            for rank, sent in enumerate(messages)
        ]

    @contextmanager
    def _linked(self) -> Iterator[None]:
        """Turn a failed exchange into our error, and attempt no other after it."""
        try:
            if self._cut_off:
                raise RuntimeError("one of them has stopped")
            yield
        except RuntimeError as error:
            self._cut_off = True
            cause = str(error).splitlines()[0]
            raise PPOError(f"Rank {self.rank} has lost the other ranks: {cause}") from error

    def _leave(self) -> None:
        """End the groups' threads, which happens with the last reference to each group.

        A thread that frees its last message while Python is shutting down aborts the process.
        """
        groups = {"objects": self._object_group, **self._tensor_groups}
        self._object_group, self._tensor_groups = None, {}
        if distributed.is_initialized():
            for name, group in groups.items():
                if name != "cuda" or not self._cut_off:  # NCCL would wait for the lost ranks
                    distributed.destroy_process_group(group)


@dataclass
class _Failure:
    """What a failed rank sends in place of its value."""

    error: PPOError
