"""Silencing an env that prints, from Python or from C."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from ppo.arrays import Array
from ppo.envs.backend import Backend, Step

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


class QuietBackend(Backend):
    """Another backend, with nothing that its envs print getting through."""

    def __init__(self, inner: Backend) -> None:
        self._inner = inner
        self.name, self.reason, self.env_name = inner.name, inner.reason, inner.env_name
        self.idles, self.parallel, self.device = inner.idles, inner.parallel, inner.device
        self.num_envs, self.time_limit = inner.num_envs, inner.time_limit
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

    @silence()
    def reset(self, seed: int) -> Array:
        return self._inner.reset(seed)

    @silence()
    def step(self, actions: Array) -> Step:
        return self._inner.step(actions)

    @silence()
    def restart(self, envs: Array) -> Array:
        return self._inner.restart(envs)

    @silence()
    def close(self) -> None:
        self._inner.close()
