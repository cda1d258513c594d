"""Showing that a fast step does what the eager one does."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from ppo.engines.recording import CaptureError, Recording, Step, rehearsal
from ppo.system.seeding import preserved_torch_randomness

Lowering = Callable[[fx.GraphModule, list[torch.Tensor]], Step]


def build_proven(
    step: Step, owners: Callable[[], Iterable[object]], lower: Lowering, tolerance: float
) -> Step:
    """The fast form of `step`, or CaptureError. Tensors and random state end as they began.

    Both forms take two steps on real data: the second shows that the first repeats, and starts
    from a changed state. Their outputs must agree, and so must all that they write.
    """
    before = _attributes(owners())
    with rehearsal() as recording:
        recording.record(step)
        expected = [each.clone() for each in Recording(recording).record(step)]
        expected += _changes(recording)
    for (owner, name), marks in _attributes(owners()).items():
        if list(map(id, marks)) != list(map(id, before.get((owner, name), ()))):
            raise CaptureError(
                f"it sets {name}, and a replay runs no Python; keep such state in a tensor that "
                "is changed in place"
            )
    try:
        with preserved_torch_randomness():
            fast = lower(*recording.as_graph())
        recording.undo()
        with preserved_torch_randomness():
            fast()
            outputs = fast()
            found = [*outputs, *_changes(recording)]
        # A change is a difference of two rounded numbers, so it cannot be finer than they are.
        roundings = [1e-5] * len(outputs)
        roundings += [
            1e-6 * _size(old) * old.is_floating_point() for _, old in recording.written.values()
        ]
        for ours, theirs, rounding in zip(found, expected, roundings, strict=True):
            _compare(ours, theirs, tolerance, rounding)
    except CaptureError:
        raise
    except Exception as error:  # whatever a compiler or a driver raises
        cause = next(iter(str(error).strip().splitlines()), "")
        raise CaptureError(f"{type(error).__name__}: {cause}") from error
    finally:
        recording.undo()
    return fast


def _changes(recording: Recording) -> list[torch.Tensor]:
    written = recording.written.values()
    return [now - old if now.is_floating_point() else now.clone() for now, old in written]


def _size(tensor: torch.Tensor) -> float:
    return float(tensor.double().nan_to_num().norm())


def _compare(fast: torch.Tensor, eager: torch.Tensor, tolerance: float, rounding: float) -> None:
    if not eager.isfinite().all():
        return  # the data is bad, which is for the step itself to report
    if eager.is_floating_point():
        error, allowed = float((fast - eager).norm()), tolerance * _size(eager) + rounding
    else:  # a near tie may go either way, so a few entries of a large tensor may differ
        error, allowed = float((fast != eager).float().mean()), tolerance
    if not error <= allowed:
        raise CaptureError(f"its result differs from the eager step's by {error:.2g}")


def _attributes(owners: Iterable[object]) -> dict[tuple[int, str], list[Any]]:
    """Each attribute with its direct contents: enough to see an assignment or an append."""

    def contents(value: Any) -> Iterable[Any]:
        if isinstance(value, dict):
            return value.values()
        return value if isinstance(value, list | set | deque) else ()

    return {
        (id(owner), f"{type(owner).__name__}.{name}"): [value, *contents(value)]
        for owner in owners
        for name, value in vars(owner).items()
    }
