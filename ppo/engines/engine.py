"""Running a tensor-only step: eagerly, compiled, or as a CUDA graph."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from ppo.engines.choice import EngineChoice
from ppo.engines.compiled import compile_with_inductor
from ppo.engines.graph import capture_cuda_graph
from ppo.engines.outline import outline
from ppo.engines.proof import Lowering, build_proven
from ppo.engines.recording import CaptureError, Recording, Step, rehearsal
from ppo.errors import PPOError, warn

# How each fast engine turns a recording into a step.
LOWERINGS: dict[str, Lowering] = {"compiled": compile_with_inductor, "graph": capture_cuda_graph}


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
    # What must be in force whenever the step's Python runs.
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext
    # What must be in force while the step is only being tried out.
    rehearsing: Callable[[], AbstractContextManager[Any]] = nullcontext


class Engine:
    """Call `prepare` whenever Python code has had a chance to change the program, then `step`."""

    def __init__(self, program: Program, choice: EngineChoice) -> None:
        self.program = program
        self.name, self.reason = choice.name, choice.reason
        self.step = program.step
        # An engine that runs some of the same Python, and so must fall back along with this one.
        self.follower: Engine | None = None
        self.fallback: str | None = None  # why the engine that was chosen gave way
        self._choice = choice
        self._built = False
        self._probed: Recording | None = None
        self._outline: list[Any] | None = None

    def prepare(self) -> None:
        """Build and prove a fast step the first time; later, check that it is still right."""
        if self.name == "eager":
            return
        try:
            with self.program.rehearsing():
                if not self._built:
                    self._build()
                self._verify()
        except CaptureError as error:
            line = f"The {self.name} engine cannot run the {self.program.name}: {error}."
            if self._choice.required:
                raise PPOError(f"{line} Or set run.engine=eager.") from error
            warn(f"{line} Using the eager engine.")
            self.use_eager(str(error))

    def use_eager(self, reason: str) -> None:
        self.name, self.reason, self.step = "eager", reason, self.program.step
        self.fallback = reason
        if self.follower is not None and self.follower.name != "eager":
            self.follower.use_eager(reason)

    def _build(self) -> None:
        program, lower = self.program, LOWERINGS[self.name]
        with program.mode():
            self.step = build_proven(program.step, program.owners, lower, self._choice.tolerance)
        self._settings, self._built = program.settings(), True

    def _verify(self) -> None:
        if self.program.settings() != self._settings:
            raise CaptureError(
                "a weight's tensor, its being frozen or an optimizer setting has changed"
            )
        if (probe := self.program.probe) is None:
            return
        with self.program.mode():
            if self._outline is not None and outline(probe) == self._outline:
                return
            with rehearsal(self._probed) as recording:
                recording.record(probe)
            if self._probed is None:
                self._probed = recording
                self._outline = outline(probe) if recording.is_pure else None
