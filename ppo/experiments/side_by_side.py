"""Running several trainers side by side, as processes that never outlive this one."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, Self

from ppo.config.keys import Config
from ppo.envs.simulators.table import looks_like_a_task
from ppo.system.machine import NUMBER_VARIABLE, SHARE_VARIABLE, exit_with_parent, usable_cpus

_TERMINATE_KILLS = sys.platform == "win32"  # elsewhere it sends SIGTERM, which can be handled


def default_size(config: Config) -> int:
    """Return how many trainers to run at a time: one for each CPU, or for each GPU they need."""
    device = config.run.device
    if device == "cpu" or (device == "auto" and not looks_like_a_task(config.env.id)):
        return usable_cpus()
    import torch  # which the parent of trainers otherwise never needs

    gpus = 1 if device.startswith("cuda:") else torch.cuda.device_count()
    return min(gpus or usable_cpus(), usable_cpus())


class Processes:
    """Runs up to `size` child processes, each with its share of the CPUs and a number for its GPU.

    Leaving the `with` block stops them all and waits for them.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.running: dict[BaseProcess, Any] = {}
        self._numbers: dict[BaseProcess, int] = {}
        # Where a signal cannot ask the children to stop, closing this pipe does.
        self._listener, self._stopper = multiprocessing.Pipe(duplex=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stopper.close()
            if not _TERMINATE_KILLS:
                for process in self.running:
                    process.terminate()
            for process in self.running:  # a trainer saves after its iteration
                process.join()
        finally:
            for process in self.running:  # after a second Ctrl-C
                process.kill()

    def start(self, label: Any, function: Callable[..., int], *arguments: Any) -> None:
        """Call `function` in a new process, whose exit status is what it returns."""
        taken = {self._numbers[process] for process in self.running}
        number = min(set(range(len(taken) + 1)) - taken)
        listener = self._listener if _TERMINATE_KILLS else None
        process = multiprocessing.get_context("spawn").Process(
            target=_run, args=(self.size, number, listener, function, arguments)
        )
        process.start()
        self.running[process], self._numbers[process] = label, number

    def next_ended(self) -> tuple[Any, BaseProcess]:
        """Wait for a process to end, and return it with its label."""
        ended = wait([process.sentinel for process in self.running])
        process = next(child for child in self.running if child.sentinel in ended)
        process.join()
        del self._numbers[process]
        return self.running.pop(process), process


def _run(
    share: int, number: int, listener: Any, function: Callable[..., int], arguments: tuple[Any, ...]
) -> None:
    os.environ[SHARE_VARIABLE], os.environ[NUMBER_VARIABLE] = str(share), str(number)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which tells us
    exit_with_parent()
    if listener is not None:
        threading.Thread(target=_stop_when_closed, args=(listener,), daemon=True).start()
    sys.exit(function(*arguments))


def _stop_when_closed(listener: Any) -> None:
    with suppress(EOFError, OSError):
        listener.recv_bytes()
    signal.raise_signal(signal.SIGTERM)
