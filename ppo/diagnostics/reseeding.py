"""Noticing that an env rewinds a global random generator from which other code draws."""

import ctypes
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ppo.errors import warn

_TWISTER_BYTES = 4 * 625  # the Mersenne Twister's 624 words, and its position among them
_THOROUGH_ROLLOUTS = 32  # in which the slow part of NumPy's state is read as well


class ReseedingWatch:
    """Warns, once, if a generator is used between two rollouts and yet is the same after both."""

    def __init__(self) -> None:
        self._after_last: dict[str, object] = {}
        self._rollouts = 0
        self._warned = False

    @contextmanager
    def rollout(self) -> Iterator[None]:
        """Watch a block in which the envs are played."""
        self._rollouts += 1
        thorough = self._rollouts <= _THOROUGH_ROLLOUTS
        before = _states(thorough)
        yield
        after = _states(thorough)
        for name, last in self._after_last.items():
            if not _same(before[name], last) and _same(after[name], last) and not self._warned:
                self._warned = True
                warn(
                    f"The env seeds the global generator of {name} again and again, so a hook that "
                    "draws from it gets the same numbers in every iteration. Let the env use "
                    "self.np_random, or give the subclass a generator of its own."
                )
        self._after_last = after


def _states(thorough: bool) -> dict[str, object]:
    """Return each global generator's state, in a form that compares quickly."""
    numpy_state = _numpy_state()
    if thorough:  # NumPy makes normal numbers in pairs, so a draw may only take the spare one
        numpy_state = (numpy_state, np.random.get_state(legacy=False)["has_gauss"])
    return {"torch": torch.get_rng_state(), "NumPy": numpy_state, "Python": random.getstate()}


def _numpy_state() -> object:
    generator: Any = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if type(generator) is np.random.MT19937:  # whose `state` takes a hundred times as long
        return ctypes.string_at(generator.ctypes.state_address, _TWISTER_BYTES)
    return repr(generator.state)


def _same(first: object, second: object) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return first.equal(second)
    return first == second
