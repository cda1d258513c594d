"""Running several trainers side by side, as processes that never outlive this one."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, Self

from ppo.system.machine import SHARE_VARIABLE, exit_with_parent


class Processes:
    """Runs up to `size` child processes, each with its share of the CPUs.

    Leaving the `with` block stops them all and waits for them.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.running: dict[BaseProcess, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for process in self.running:
                process.terminate()  # a trainer saves after its iteration
            for process in self.running:
                process.join()
        finally:
            for process in self.running:  # after a second Ctrl-C
                process.kill()

    def start(self, label: Any, function: Callable[..., int], *arguments: Any) -> None:
        """Call `function` in a new process, whose exit status is what it returns."""
        process = multiprocessing.get_context("spawn").Process(
            target=_run, args=(self.size, function, arguments)
        )
        process.start()
        self.running[process] = label

    def next_ended(self) -> tuple[Any, BaseProcess]:
        """Wait for a process to end, and return it with its label."""
        ended = wait([process.sentinel for process in self.running])
        process = next(child for child in self.running if child.sentinel in ended)
        process.join()
        return self.running.pop(process), process


def _run(share: int, function: Callable[..., int], arguments: tuple[Any, ...]) -> None:
    os.environ[SHARE_VARIABLE] = str(share)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which tells us
    exit_with_parent()
    sys.exit(function(*arguments))
