"""Noticing that an env rewinds a global random generator from which other code draws."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ppo.errors import warn

# Reading the states is slow, so after the first rollouts only two in each period are watched.
_FIRST_ROLLOUTS, _LATER_PERIOD = 32, 32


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
        if self._rollouts > _FIRST_ROLLOUTS and self._rollouts % _LATER_PERIOD > 1:
            self._after_last = {}
            yield
            return
        before = _states()
        yield
        after = _states()
        for name, last in self._after_last.items():
            if not _same(before[name], last) and _same(after[name], last) and not self._warned:
                self._warned = True
                warn(
                    f"The env seeds the global generator of {name} again and again, so a hook that "
                    "draws from it gets the same numbers in every iteration. Let the env use "
                    "self.np_random, or give the subclass a generator of its own."
                )
        self._after_last = after


def _states() -> dict[str, object]:
    """Return each global generator's state, in a form that compares quickly."""
    _, words, *position = np.random.get_state(legacy=True)
    return {
        "torch": torch.get_rng_state(),
        "NumPy": (np.asarray(words).tobytes(), *position),
        "Python": random.getstate(),
    }


def _same(first: object, second: object) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return first.equal(second)
    return first == second
