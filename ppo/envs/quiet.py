"""Silencing an env that prints, from Python or from C."""

import ctypes
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ppo.envs.backend import Backend

_LIBC = ctypes.CDLL(None) if os.name == "posix" else None


def _flush() -> None:
    for stream in sys.__stdout__, sys.__stderr__:
        if stream is not None:
            stream.flush()
    if _LIBC is not None:
        _LIBC.fflush(None)  # C's own buffer would otherwise be written out after the block


@contextmanager
def output_sent_to(stream: TextIO, target: int) -> Iterator[None]:
    """Send standard output and error elsewhere: Python's to `stream`, C's to `target`."""
    _flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in saved:
            os.dup2(target, descriptor)
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        stream.flush()
        _flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


@contextmanager
def silence() -> Iterator[None]:
    with (
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        output_sent_to(nowhere, nowhere.fileno()),
    ):
        yield


class QuietBackend:
    """Another backend, with nothing that its envs print getting through."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        return silence()(found) if inspect.ismethod(found) else found
