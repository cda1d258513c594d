"""Choosing the device and the number of threads for a workload."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ppo.errors import ConfigError

# Sizes of one call, in parameters x samples. Below them the fixed cost of launching kernels, or of
# waking threads, is expected to exceed the arithmetic saved.
_WORTH_A_GPU = 30_000_000
_WORTH_THREADS = 10_000_000


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    reason: str
    threads: int
    act_on_host: bool

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def choose_hardware(
    device: str, threads: int | None, parameters: int, minibatch_size: int, num_envs: int
) -> Hardware:
    work = parameters * minibatch_size
    chosen, reason = _choose_device(device, work)
    if threads is None:
        threads = min(usable_cpus(), torch.get_num_threads()) if work >= _WORTH_THREADS else 1
    act_on_host = chosen.type != "cpu" and parameters * num_envs < _WORTH_THREADS
    return Hardware(chosen, reason, threads, act_on_host)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _choose_device(requested: str, work: int) -> tuple[torch.device, str]:
    if requested == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu"), "no GPU is available"
        size = f"{work:.1e} parameters x samples per minibatch"
        if work < _WORTH_A_GPU:
            return torch.device("cpu"), f"{size} is too little work for the GPU"
        return torch.device("cuda"), f"{size} is enough work for the GPU"
    if requested != "cpu":
        if not torch.cuda.is_available():
            built = torch.backends.cuda.is_built()
            why = (
                "torch finds no GPU" if built else f"torch {torch.__version__} has no CUDA support"
            )
            raise ConfigError(
                f"{requested} was asked for, but {why}. Use auto or cpu", "run.device"
            )
        if int(requested.partition(":")[2] or 0) >= torch.cuda.device_count():
            last = torch.cuda.device_count() - 1
            raise ConfigError(f"there is no {requested}; the last GPU is cuda:{last}", "run.device")
    return torch.device(requested), "set by run.device"
