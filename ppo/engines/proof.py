"""Showing that a fast step does what the eager one does."""

import torch

from ppo.engines.kind import Builder, NotCovered, StepFunction
from ppo.engines.recording import Recording, rehearsal
from ppo.errors import CaptureError, PPOError
from ppo.system.seeding import preserved_torch_randomness


class BuildError(CaptureError):
    """One engine cannot build a step that was recorded well. Another engine may."""


def build_proven(
    step: StepFunction, recorded: Recording, build: Builder, tolerance: float
) -> StepFunction:
    """Return the fast form of a recorded step, or raise. Tensors and random state are put back.

    Both forms take two steps on real data: the second shows that the first repeats, and starts
    from a changed state. Their outputs must agree, and so must all that they write.
    """
    with rehearsal(recorded) as recording:
        recording.record(step)
        expected = [output.clone() for output in Recording(recorded).record(step)]
        expected += _changes(recording)
    try:
        fast = _build(build, recording)
        recording.undo()
        with preserved_torch_randomness():
            fast()
            outputs = fast()
            found = [*outputs, *_changes(recording)]
        # A change is a difference of two rounded numbers, so it cannot be finer than they are.
        roundings = [1e-5] * len(outputs)
        roundings += [1e-6 * _size(old) for _, old in recording.written.values()]
        for ours, theirs, rounding in zip(found, expected, roundings, strict=True):
            _require_close(ours, theirs, tolerance, rounding)
        for ours, theirs in zip(outputs, expected, strict=False):
            _require_no_outlier(ours, theirs, tolerance)
    finally:
        recording.undo()
    return fast


def _build(build: Builder, recording: Recording) -> StepFunction:
    graph, inputs = recording.as_graph()
    try:
        with preserved_torch_randomness():
            return build(graph, inputs)
    except NotCovered as error:
        raise BuildError(str(error)) from error
    except PPOError:
        raise
    except Exception as error:  # from a compiler, a driver or a changed torch
        raise BuildError(describe_failure(error)) from error


def describe_failure(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {cause}"


def _changes(recording: Recording) -> list[torch.Tensor]:
    written = recording.written.values()
    return [now - old if now.is_floating_point() else now.clone() for now, old in written]


def _size(tensor: torch.Tensor) -> float:
    return float(tensor.double().nan_to_num().norm())


def _require_close(
    fast: torch.Tensor, eager: torch.Tensor, tolerance: float, rounding: float
) -> None:
    if not eager.isfinite().all():
        return  # the data is bad, which is for the step itself to report
    if eager.is_floating_point():
        error, allowed = float((fast - eager).norm()), tolerance * _size(eager) + rounding
    else:  # a near tie may go either way, so a few entries of a large tensor may differ
        error, allowed = float((fast != eager).float().mean()), tolerance
    if not error <= allowed:
        raise BuildError(f"its result differs from the eager step's by {error:.2g}")


def _require_no_outlier(fast: torch.Tensor, eager: torch.Tensor, tolerance: float) -> None:
    """Check a vector entry by entry, since its norm would hide a small one, such as a loss term."""
    if eager.ndim != 1 or not eager.is_floating_point() or not eager.isfinite().all():
        return
    rounding = 1e-3 * tolerance * (1 + _size(eager))
    if not fast.allclose(eager, rtol=10 * tolerance, atol=rounding):
        error = float((fast - eager).abs().max())
        raise BuildError(f"one of its results differs from the eager step's by {error:.2g}")
