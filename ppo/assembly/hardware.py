"""Choosing the device and the number of threads for a workload."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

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
    gpu_name: str | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Set torch's thread count and its CUDA settings for a block."""
        _keep_freed_memory()
        with ExitStack() as settings:
            settings.enter_context(using_threads(self.threads))
            if self.device.type == "cuda":
                settings.enter_context(_allowing_tf32(self.precision != "float32"))
                settings.enter_context(_timing_convolutions())
            yield


@contextmanager
def _allowing_tf32(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in matrix products for a block. Convolutions keep torch's setting.

    torch has an older switch, and newer ones for each backend. Reading the older raises once they
    disagree, and Inductor does read it. So we read the newer, and write the older, which sets all.
    """
    on_gpu: Any = torch.backends.cuda.matmul
    on_cpu: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = on_gpu.fp32_precision, on_cpu.fp32_precision
    older = "medium" if "bf16" in before else "high" if "tf32" in before else "highest"
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        on_gpu.fp32_precision, on_cpu.fp32_precision = before


@contextmanager
def _timing_convolutions() -> Iterator[None]:
    """Let cuDNN find the fastest kernel for each shape, unless the user wants repeatable ones."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark
    if not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled()):
        cudnn.benchmark = True
    try:
        yield
    finally:
        cudnn.benchmark = before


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
    is_stock: bool = True,
) -> Hardware:
    """Choose the devices and thread counts for a run.

    `work` is the network's multiply-adds per sample, and `env_device` a tensor env's device.
    `is_stock` says that no subclass can have changed what the network does.
    """
    run, minibatch_work = config.run, work * config.ppo.minibatch_size
    env_on_gpu = env_device is not None and env_device.type == "cuda"
    if run.device == "auto" and env_device is not None and env_on_gpu:
        device, reason = env_device, "the env runs there"
    else:
        device, reason = _choose_device(run.device, minibatch_work)
    if device == torch.device("cuda"):
        device = torch.device("cuda", torch.cuda.current_device())  # which `claim_gpu` has set
    # A small network acts sooner from a CPU copy than after a round trip to the GPU. But a copy
    # would lose whatever a user's code writes while it acts.
    small = work * config.env.num_envs < _WORK_PER_THREAD
    acting_device = torch.device("cpu") if small and is_stock and not env_on_gpu else device
    threads = _threads_for(minibatch_work if device.type == "cpu" else 0)
    # torch's idle threads spin for a while, on the cores that parallel envs are about to need.
    acting_threads = _threads_for(0 if parallel_envs else work * config.env.num_envs)
    if run.threads is not None:
        threads, acting_threads = run.threads, min(acting_threads, run.threads)
    gpu_name = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return Hardware(device, reason, acting_device, threads, acting_threads, run.precision, gpu_name)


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
