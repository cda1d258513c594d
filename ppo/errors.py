"""The errors and the warning that ppo raises on purpose."""

import difflib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from typing import Any, TextIO

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class PPOError(Exception):
    """A failure whose message names the cause. Commands print it without a traceback."""


class ConfigError(PPOError, ValueError):
    """An error in what the user gave: a config, an argument or a file.

    `key` is the dotted config key at fault, and `place` is where it was written.
    """

    def __init__(self, message: str, key: str | None = None, place: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        self.place = place

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigError, (self.message, self.key, self.place)

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, self.key, self.message) if part)


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Attribute any ConfigError that the block raises to the config key `key`."""
    try:
        yield
    except ConfigError as error:
        error.key, error.place = key, None
        raise


class CaptureError(PPOError):
    """A step cannot be run without its Python, or no longer matches its recording."""


class NonFiniteError(PPOError):
    """A NaN, an infinity or a diverged update stopped the run.

    `report` is the content of nan_report.json, and `tensors` holds the offending data.
    """

    def __init__(
        self,
        message: str,
        report: dict[str, Any] | None = None,
        tensors: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.report = report or {}
        self.tensors = tensors or {}


class EnvError(PPOError):
    """An env raised, exited or hung. `env` is its index; None for a whole vector env."""

    def __init__(self, message: str, env: int | None = None) -> None:
        super().__init__(message)
        self.env = env


class WriteError(PPOError):
    """A file of the run could not be written."""


class PPOWarning(UserWarning):
    """The run can go on, but probably not as intended."""


class IdleKeyWarning(PPOWarning):
    """A config key has no effect on a policy."""


def printable(text: str) -> str:
    """Escape the characters that could control a terminal, or that cannot be encoded."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(message: str, kind: type[PPOWarning] = PPOWarning) -> None:
    """Issue a PPOWarning from the caller's line. It is no failure if nobody can be shown it."""
    # Python skips a standard error that is None or that fails, but not one that was closed.
    with redirect_stderr(None) if getattr(sys.stderr, "closed", False) else nullcontext():
        warnings.warn(printable(message), kind, stacklevel=2)
        flush_or_mute(sys.stderr)


def flush_or_mute(stream: TextIO | None) -> OSError | None:
    """Flush a stream. If its reader has left or its disk is full, mute it and return the error."""
    if stream is None or getattr(stream, "closed", False):
        return None
    try:
        stream.flush()
    except OSError as error:
        mute(stream)
        return error
    return None


def mute(stream: TextIO) -> None:
    """Point a stream at the null device. The text in its buffer would fail each later flush."""
    with suppress(OSError, AttributeError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
        stream.flush()


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `name` most likely misspells."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, for a message's end; empty if none is near."""
    match = nearest(name, choices)
    return f" Did you mean {match}?" if match else ""
