"""What this process has been given: CPUs, memory, a parent, and a place in a torchrun job."""

import math
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SHARE_VARIABLE = "PPO_TRAINERS_SIDE_BY_SIDE"
NUMBER_VARIABLE = "PPO_TRAINER_NUMBER"


def usable_cpus(root: Path = Path("/")) -> int:
    """Return the least of the machine's CPUs, the process's affinity and its container's quota.

    Trainers side by side, as seeds, trials or torchrun's ranks, each get their share.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    trainers = int(os.environ.get(SHARE_VARIABLE) or local_ranks())
    return max(1, math.floor(min([allowed or 1, *_quotas(root)]) / trainers))


def trainer_number() -> int | None:
    """Return this process's number among seeds or trials side by side; None if it is alone."""
    number = os.environ.get(NUMBER_VARIABLE)
    return int(number) if number else None


def local_ranks() -> int:
    """Return the number of torchrun's ranks on this machine; 1 without torchrun."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def torchrun_job() -> str | None:
    """Return a name for torchrun's job that survives its restarts, or None without torchrun."""
    run_id = os.environ.get("TORCHELASTIC_RUN_ID")
    return f"{socket.gethostname()} {os.getppid()}" if run_id == "none" else run_id


def worker_count(requested: int | None, num_envs: int) -> int:
    """Return the number of processes or threads that step `num_envs` envs."""
    return min(requested or usable_cpus(), num_envs)


def usable_memory(root: Path = Path("/")) -> int | None:
    """Return the lesser of the machine's and its container's memory in bytes; None if unknown."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for new, old in _control_groups(root, "memory"):
        words = _words(new / "memory.max") + _words(old / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits, default=None)


def _quotas(root: Path) -> Iterator[float]:
    for new, old in _control_groups(root, "cpu"):
        limit = _words(new / "cpu.max")
        limit = limit or _words(old / "cpu.cfs_quota_us") + _words(old / "cpu.cfs_period_us")
        if len(limit) == 2 and limit[0].isdecimal():  # "max" and -1 mean no limit
            yield int(limit[0]) / int(limit[1])


def _control_groups(root: Path, controller: str) -> Iterator[tuple[Path, Path]]:
    """Yield the folders of this process's control group and its parents, in cgroup v2 and v1."""
    mount = root / "sys/fs/cgroup"
    groups = [Path(line.rpartition(":")[2]) for line in _words(root / "proc/self/cgroup")]
    for group in {Path("/"), *groups, *(up for inner in groups for up in inner.parents)}:
        inner = str(group).lstrip("/")
        yield mount / inner, mount / controller / inner


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def exit_with_parent(grace: float = 0.0) -> None:
    """Make this spawned process end `grace` seconds after its parent, even if it hangs."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        time.sleep(grace)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
