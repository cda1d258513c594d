"""Ctrl-C and SIGTERM, put off until the run can be saved exactly."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn


class Interrupted(KeyboardInterrupt):
    """The run was stopped by the signal `number`."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def interrupt(number: int, frame: FrameType | None = None) -> NoReturn:
    """Handle a signal by raising `Interrupted`."""
    raise Interrupted(number)


class Signals:
    """Handles Ctrl-C and SIGTERM. While `deferring`, the first is only noted in `received`."""

    def __init__(self) -> None:
        self.deferring = False
        self.received: int | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Handle the signals during the block, except any that the user ignores or handles."""
        before: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) in (
                    signal.SIG_DFL,
                    signal.default_int_handler,
                    interrupt,
                ):
                    before[number] = signal.signal(number, self._handle)
        try:
            yield
        finally:
            for taken, handler in before.items():
                signal.signal(taken, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # Schedulers and wrappers often send SIGTERM twice, and mean it once.
        if not self.deferring or (self.received is not None and number == signal.SIGINT):
            interrupt(number)
        if self.received is None:
            self.received = number
            with suppress(OSError):  # not print, which this signal may have interrupted
                os.write(2, b"\nSaving after this iteration. Press Ctrl-C to stop at once.\n")
