"""Silencing an env that prints, from Python or from C."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ppo.arrays import Array
from ppo.envs.access.requests import Answer, Request
from ppo.envs.backend import Step
from ppo.envs.backend_wrapper import BackendWrapper
from ppo.errors import PPOWarning

_LIBC = ctypes.CDLL(None) if os.name == "posix" else None


def _flush() -> None:
    for stream in sys.__stdout__, sys.__stderr__:
        if stream is not None:
            stream.flush()
    if _LIBC is not None:
        _LIBC.fflush(None)  # C's own buffer would otherwise be written out after the block


@contextmanager
def output_sent_to(stream: TextIO, target: int) -> Iterator[None]:
    """Redirect standard output and error: Python's to `stream`, C's to the descriptor `target`."""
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
def holding_warnings(held: list[warnings.WarningMessage]) -> Iterator[None]:
    """Append each PPOWarning to `held` instead of showing it. Warning filters apply as usual."""
    show = warnings.showwarning

    def hold(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, PPOWarning):
            held.append(warnings.WarningMessage(message, category, *args, **kwargs))
        else:
            show(message, category, *args, **kwargs)

    warnings.showwarning = hold
    try:
        yield
    finally:
        warnings.showwarning = show


@contextmanager
def silence() -> Iterator[None]:
    """Discard all output of the block, except PPOWarnings, which are shown when it ends."""
    held: list[warnings.WarningMessage] = []
    try:
        with (
            holding_warnings(held),
            open(os.devnull, "w", encoding="utf-8") as nowhere,
            output_sent_to(nowhere, nowhere.fileno()),
        ):
            yield
    finally:
        for warning in held:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )


class QuietBackend(BackendWrapper):
    """Discards what the envs of another backend print."""

    def reset(self, seed: int) -> Array:
        with silence():
            return super().reset(seed)

    def step(self, actions: Array) -> Step:
        with silence():
            return super().step(actions)

    def restart(self, envs: Array) -> Array:
        with silence():
            return super().restart(envs)

    def answer(self, request: Request) -> dict[int, Answer]:
        with silence():
            return super().answer(request)

    def close(self) -> None:
        with silence():
            super().close()

    def state_dict(self) -> dict[str, Any]:
        with silence():
            return super().state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> Array | None:
        with silence():
            return super().load_state_dict(state)
