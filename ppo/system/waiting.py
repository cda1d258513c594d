"""Saying what a run is waiting for, when an env keeps it for long."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Self

from ppo.system.streams import notebook_output, say

FIRST_NOTICE = 5.0  # seconds into a wait
BETWEEN_NOTICES = 10.0
_BETWEEN_LOOKS = 0.5


@dataclass
class _Wait:
    describe: Callable[[], str]
    show: Callable[[str], None]
    began: float
    next_notice: float


class Waits:
    """Reports on the blocks that take long, through `show`. Without `show` it does nothing.

    A thread keeps watch, so that even a single call that never returns is reported. While env.quiet
    hides an env's output it would hide `show`'s too, so the lines then go to a copy of the file
    descriptor `aside`.
    """

    def __init__(self, show: Callable[[str], None] | None = None, aside: int | None = None) -> None:
        self.show, self._aside = show, aside
        self._wait: _Wait | None = None
        self._watching = False
        self._lock = threading.Lock()

    @classmethod
    def on_stream(cls, descriptor: int, quiet: bool) -> Self:
        """Report in plain lines on standard output (1) or error (2). `quiet` is env.quiet."""
        if (notebook := notebook_output()) is not None:
            # A descriptor may lead to the server's console, and env.quiet cannot hide this stream.
            return cls(partial(say, stream=notebook))
        return cls(partial(_write_line, descriptor), descriptor if quiet else None)

    @contextmanager
    def on(self, describe: Callable[[], str]) -> Iterator[None]:
        """Show `describe()` every few seconds, for as long as the block lasts."""
        if self.show is None:
            yield
            return
        with ExitStack() as cleanup:
            show, now = self.show, time.monotonic()
            if self._aside is not None:
                with suppress(OSError):  # it is closed, so there is nobody to tell
                    copy = os.dup(self._aside)
                    cleanup.callback(os.close, copy)
                    show = partial(_write_line, copy)
            cleanup.callback(self._watch, self._wait)
            self._watch(_Wait(describe, show, now, now + FIRST_NOTICE))
            yield

    def _watch(self, wait: _Wait | None) -> None:
        with self._lock:
            self._wait = wait
            if wait is not None and not self._watching:
                self._watching = True
                threading.Thread(target=self._keep_watch, daemon=True).start()

    def _keep_watch(self) -> None:
        """Give the notices that fall due, and end on finding nothing to watch."""
        time.sleep(_BETWEEN_LOOKS)
        while self._look():
            time.sleep(_BETWEEN_LOOKS)

    def _look(self) -> bool:
        """Give a notice if one is due, and return whether there is still a wait.

        The thread must not hold a wait while it sleeps. It would then be the one to free the wait's
        tensors, which may abort a process that is exiting.
        """
        with self._lock:
            if (wait := self._wait) is None:
                self._watching = False
                return False
            if (now := time.monotonic()) >= wait.next_notice:
                wait.next_notice = now + BETWEEN_NOTICES
                elapsed = timedelta(seconds=round(now - wait.began))
                wait.show(f"{wait.describe()}  ({elapsed})")
            return True


def _write_line(descriptor: int, text: str) -> None:
    with suppress(OSError):  # a reader that has left is no reason to stop
        os.write(descriptor, f"{text}\n".encode())
