"""Choosing the device and the number of threads for a workload."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ppo.config.keys import Config
from ppo.errors import ConfigError
from ppo.system.machine import usable_cpus

# Sizes of one call, in multiply-adds. Below them the fixed cost of launching kernels, or of waking
# threads, is expected to exceed the arithmetic saved.
_WORTH_A_GPU = 30_000_000
_WORK_PER_THREAD = 5_000_000
_MOST_THREADS = 16


@dataclass(frozen=True)
class Hardware:
    """The devices and thread counts of a run, for learning and for acting."""

    device: torch.device
    reason: str
    acting_device: torch.device
    threads: int
    acting_threads: int
    precision: str

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Set torch's thread count and matrix precision for a block."""
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        on_gpu = self.device.type == "cuda"
        _keep_freed_memory()
        if on_gpu:
            before = matmul.allow_tf32, cudnn.allow_tf32
            matmul.allow_tf32 = cudnn.allow_tf32 = self.precision != "float32"
        try:
            with using_threads(self.threads):
                yield
        finally:
            if on_gpu:
                matmul.allow_tf32, cudnn.allow_tf32 = before


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse.

    It would hand large blocks back to the system at once, and each minibatch would pay for
    thousands of page faults to get them again: a third of the time of a large one.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(mmap_threshold, 2**25)  # the most that glibc accepts
        libc.mallopt(trim_threshold, 2**28)


def choose_hardware(
    config: Config,
    work: int,
    env_device: torch.device | None = None,
    parallel_envs: bool = False,
    ranks: int = 1,
) -> Hardware:
    """Choose the devices and thread counts for a run.

    `work` is the network's multiply-adds per sample, and `env_device` a tensor env's device.
    """
    run, minibatch_work = config.run, work * config.ppo.minibatch_size
    env_on_gpu = env_device is not None and env_device.type == "cuda"
    if run.device == "auto" and env_device is not None and env_on_gpu:
        device, reason = env_device, "the env runs there"
    else:
        device, reason = _choose_device(run.device, minibatch_work)
    if ranks > 1 and device == torch.device("cuda"):
        device, _ = _choose_device(f"cuda:{os.environ['LOCAL_RANK']}", minibatch_work)
    # A small network acts sooner from a CPU copy than after a round trip to the GPU.
    small = work * config.env.num_envs < _WORK_PER_THREAD
    acting_device = torch.device("cpu") if small and not env_on_gpu else device
    threads = _threads_for(minibatch_work if device.type == "cpu" else 0)
    # torch's idle threads spin for a while, on the cores that parallel envs are about to need.
    acting_threads = _threads_for(0 if parallel_envs else work * config.env.num_envs)
    if run.threads is not None:
        threads, acting_threads = run.threads, min(acting_threads, run.threads)
    return Hardware(device, reason, acting_device, threads, acting_threads, run.precision)


def _threads_for(work: int) -> int:
    # torch's own count honours OMP_NUM_THREADS, and leaves out hyperthreads.
    available = min(usable_cpus(), torch.get_num_threads(), _MOST_THREADS)
    return max(1, min(work // _WORK_PER_THREAD, available))


def _choose_device(requested: str, work: int) -> tuple[torch.device, str]:
    if requested == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu"), "no GPU is available"
        size = f"{work:.1e} multiply-adds per minibatch"
        if work < _WORTH_A_GPU:
            return torch.device("cpu"), f"{size} are too little work for the GPU"
        return torch.device("cuda"), f"{size} are enough work for the GPU"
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
