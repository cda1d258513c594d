"""Running a tensor-only step: eagerly, compiled, or as a CUDA graph."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ppo.engines.choice import EngineChoice
from ppo.engines.lowering import LOWERINGS, Step
from ppo.engines.outline import outline
from ppo.engines.recording import CaptureError, Recording, rehearsal
from ppo.errors import PPOError, warn
from ppo.seeding import preserved_torch_randomness


@dataclass
class Program:
    """A step that reads and writes tensors of its own, always the same ones."""

    name: str
    step: Step
    # The part of the step whose Python may come to do something else, if there is one.
    probe: Step | None = None
    # The Python values that the rest of the step depends on.
    settings: Callable[[], Any] = tuple
    # Objects whose attributes the step must leave alone, since a replay runs no Python.
    owners: Callable[[], Iterable[object]] = tuple


class Engine:
    """Call `prepare` whenever Python code has had a chance to change the program, then `step`."""

    def __init__(self, program: Program, choice: EngineChoice) -> None:
        self.program = program
        self.name, self.reason = choice.name, choice.reason
        self.step = program.step
        self._choice = choice
        self._built = False
        # An engine that runs some of the same Python, and so must fall back along with this one.
        self.follower: Engine | None = None
        self._probed: Recording | None = None
        self._outline: list[Any] | None = None

    def prepare(self) -> None:
        """Build and prove a fast step the first time; later, check that it is still right."""
        if self.name == "eager":
            return
        try:
            if not self._built:
                self._build()
            else:
                self._verify()
        except CaptureError as error:
            line = f"The {self.name} engine cannot run the {self.program.name}: {error}."
            if self._choice.required:
                raise PPOError(f"{line} Or set run.engine=eager.") from error
            warn(f"{line} Using the eager engine.")
            self.use_eager(str(error))

    def use_eager(self, reason: str) -> None:
        self.name, self.reason, self.step = "eager", reason, self.program.step
        if self.follower is not None and self._built:
            self.follower.use_eager(reason)

    def _build(self) -> None:
        program = self.program
        attributes = _attributes(program.owners())
        # Two steps: the second shows that the first repeats, and starts from a changed state.
        with rehearsal() as recording:
            recording.record(program.step)
            expected = [each.clone() for each in Recording(recording).record(program.step)]
            changes = [
                now - before if now.is_floating_point() else now.clone()
                for now, before in recording.written.values()
            ]
        after = _attributes(program.owners())
        if changed := [name for name in after if attributes.get(name) != after[name]]:
            raise CaptureError(
                f"it sets {changed[0][1]}, and a replay runs no Python; keep such state in a "
                "tensor that is changed in place"
            )
        try:
            with preserved_torch_randomness():
                fast = LOWERINGS[self.name](*recording.as_graph())
            recording.undo()
            with preserved_torch_randomness():
                fast()
                self._prove(fast(), expected, recording, changes)
        except CaptureError:
            raise
        except Exception as error:  # whatever a compiler or a driver raises
            cause = next(iter(str(error).strip().splitlines()), "")
            raise CaptureError(f"{type(error).__name__}: {cause}") from error
        finally:
            recording.undo()
        self._settings = program.settings()
        self._verify()
        self.step, self._built = fast, True

    def _prove(
        self,
        outputs: Sequence[torch.Tensor],
        expected: Sequence[torch.Tensor],
        recording: Recording,
        changes: Sequence[torch.Tensor],
    ) -> None:
        """Outputs must agree, and so must the change to every tensor that the step writes."""
        tolerance = self._choice.tolerance
        pairs = [(a, b, 1e-5) for a, b in zip(outputs, expected, strict=True)]
        for (now, before), change in zip(recording.written.values(), changes, strict=True):
            if now.is_floating_point():
                pairs.append((now - before, change, 1e-6 * float(before.nan_to_num().norm())))
            else:
                pairs.append((now, change, 0.0))
        for fast, eager, rounding in pairs:
            if not eager.isfinite().all():
                continue  # the data is bad, which is for the step itself to report
            if not eager.is_floating_point():
                # A near tie may round either way, so a few entries of a large tensor may differ.
                error, allowed = float((fast != eager).float().mean()), tolerance
            else:
                error, allowed = float((fast - eager).norm()), tolerance * float(eager.norm())
            if not error <= allowed + rounding:
                raise CaptureError(f"its result differs from the eager step's by {error:.2g}")

    def _verify(self) -> None:
        if self.program.settings() != self._settings:
            raise CaptureError("the optimizer's settings or the set of frozen weights have changed")
        if (probe := self.program.probe) is None:
            return
        if self._outline is not None and outline(probe) == self._outline:
            return
        with rehearsal(self._probed) as recording:
            recording.record(probe)
        if self._probed is None:
            self._probed = recording
            self._outline = outline(probe) if recording.is_pure else None


def _attributes(owners: Iterable[object]) -> dict[tuple[int, str], Any]:
    """Enough of each attribute to see that it was assigned or appended to."""

    def mark(value: Any) -> Any:
        if isinstance(value, dict):
            return [(key, id(item)) for key, item in value.items()]
        return id(value), len(value) if hasattr(value, "append") else None

    return {
        (id(owner), f"{type(owner).__name__}.{name}"): (mark(value), _Same(value))
        for owner in owners
        for name, value in vars(owner).items()
    }


@dataclass
class _Same:
    """Keeps a value alive, so that its id is not given to its successor."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value
