"""Reading tensors on the host later and together, so that a loop never waits for the GPU.

Code that needs a tensor's values hands a function to `when_read`. Usually that calls it at once.
Within `postponing_reads`, the calls are made in their order when the block ends, after one download
for each dtype. So a check raises the same error either way, only later.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.errors import PPOError

_Call = tuple[Callable[..., object], tuple[Array, ...]]
_postponed: ContextVar[list[_Call] | None] = ContextVar("postponed reads", default=None)


@contextmanager
def postponing_reads() -> Iterator[None]:
    """Put off the calls of `when_read` until the block ends, or until `read_now`."""
    token = _postponed.set([])
    try:
        yield
    except Exception:
        # A check that is still waiting may name the cause, such as a NaN that an env choked on.
        with suppress(RuntimeError):  # after some errors, every CUDA call raises
            read_now()
        raise
    else:
        read_now()
    finally:
        _postponed.reset(token)


def is_postponing() -> bool:
    return _postponed.get() is not None


def when_read(function: Callable[..., object], *values: Array) -> None:
    """Call `function` with `values` as NumPy arrays. No tensor among them may change until then."""
    if (waiting := _postponed.get()) is None:
        function(*map(arrays.to_numpy, values))
    else:
        waiting.append((function, values))


def when_any(flags: Array, function: Callable[..., object], *values: Array) -> None:
    """Do `when_read(function, flags, *values)`, but only if one of the bools `flags` is set."""
    if not is_postponing():
        if arrays.any_true(flags):
            when_read(function, flags, *values)
        return

    def call_if_any(read: Array, *rest: Array) -> None:
        if read.any():
            function(read, *rest)

    when_read(call_if_any, flags, *values)


def unless_finite(report: Callable[[], None], *values: Array) -> None:
    """Call `report` if a value has a NaN or an infinity. It may also be called for huge values."""
    if not is_postponing():
        if not all(map(arrays.is_finite, values)):
            report()
        return
    torch = sys.modules["torch"]
    parts = [torch.as_tensor(part) for value in values for part in arrays.named(value).values()]
    # A sum takes one kernel, and is finite only if all its terms are.
    sums = [part.detach().sum(dtype=torch.float32) for part in parts if part.is_floating_point()]

    def check(*read: Array) -> None:
        if not np.isfinite(read).all():
            report()

    when_read(check, *sums)


def refuse_any(bad: Array, values: Array, describe: Callable[[Any], str]) -> None:
    """Raise ValueError with `describe(value)`, for the first of `values` that is `bad`.

    Where the check is put off, no caller is left to explain it, so it raises a PPOError.
    """
    is_late = is_postponing() and arrays.is_tensor(bad)
    kept = arrays.copy(values) if is_late else values  # the env may write to its tensor again

    def refuse(_: Array = None) -> None:
        problem = describe(arrays.to_numpy(kept[bad])[0])
        if is_late:
            raise PPOError(f"The env returned a value that does not fit: {problem}.")
        raise ValueError(problem)

    if is_late:
        when_any(bad.any(), refuse)
    elif bad.any():
        refuse()


def read_now() -> None:
    """Make the calls that have been put off so far."""
    if not (waiting := _postponed.get()):
        return
    calls = list(waiting)
    waiting.clear()
    on_host = _download([value for _, values in calls for value in values])
    token = _postponed.set(None)  # what these calls read, they read at once
    try:
        for function, values in calls:
            function(*(arrays.each(lambda x: on_host.get(id(x), x), value) for value in values))
    finally:
        _postponed.reset(token)


def _download(values: list[Array]) -> dict[int, Array]:
    """Return each tensor among the values as a NumPy array, by the tensor's identity."""
    alike: dict[Any, dict[int, Any]] = {}
    for value in values:
        for part in arrays.named(value).values():
            if arrays.is_tensor(part):
                alike.setdefault((part.device, part.dtype), {})[id(part)] = part
    on_host = {}
    for tensors in alike.values():
        flat = arrays.to_numpy(arrays.concatenate([part.flatten() for part in tensors.values()]))
        start = 0
        for identity, part in tensors.items():
            on_host[identity] = flat[start : start + part.numel()].reshape(part.shape)
            start += part.numel()
    return on_host
