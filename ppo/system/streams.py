"""Printing that cannot end a run, be its output a full disk, a closed pipe or nothing at all."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from ppo.errors import flush_or_mute, mute, printable


class TolerantStream:
    """Stands in for a stream, and discards the text that it does not take.

    `error` is the first failure, if there was one.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = None if getattr(stream, "closed", False) else stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        if self._stream is not None:
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self.write(text.encode("ascii", "backslashreplace").decode())
            except OSError as error:
                self.error = self.error or error
                mute(self._stream)
        return len(text)

    def flush(self) -> None:
        error = flush_or_mute(self._stream)
        self.error = self.error or error


def tolerant(stream: TextIO | None) -> TextIO:
    """Wrap a stream so that writing to it never fails."""
    return cast(TextIO, TolerantStream(stream))


def say(text: str, stream: TextIO | None = None) -> None:
    """Print a line on `stream` or else on standard output, if that is possible."""
    print(printable(text), file=tolerant(stream or sys.stdout), flush=True)


def notebook_output() -> TextIO | None:
    """Return standard output if it leads to the cell of a Jupyter notebook, and otherwise None."""
    # ipykernel's stream publishes through a thread. A console that runs on it claims to be a tty.
    if hasattr(sys.stdout, "pub_thread") and not sys.stdout.isatty():
        return sys.stdout
    return None


def flush_output() -> None:
    """Flush standard output and error, so that nothing is left to fail in a later flush."""
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        flush_or_mute(stream)


@contextmanager
def tolerant_output() -> Iterator[TolerantStream]:
    """Let no print in the block fail, the user's own included. Yields standard output."""
    output = TolerantStream(sys.stdout)
    with redirect_stdout(cast(TextIO, output)), redirect_stderr(tolerant(sys.stderr)):
        try:
            yield output
        finally:
            flush_output()


def _fill_closed_descriptors() -> None:
    """Open the null device for each standard descriptor that the process was started without.

    Otherwise a checkpoint or a worker's pipe would get that number, and all that C code prints.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


# Both concern the whole process, and the first must come before a run opens any file.
_fill_closed_descriptors()
atexit.register(flush_output)  # if Python's own last flush fails, it exits with status 120
