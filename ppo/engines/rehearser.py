"""Trying a step out, to learn whether a recording can stand in for it, now and later."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from ppo.engines.effects import Effects, FunctionCache
from ppo.engines.outline import Outline, can_outline, follows_outline, take_outline
from ppo.engines.program import Program
from ppo.engines.recording import Recording, check_recording_works, rehearsal
from ppo.errors import CaptureError
from ppo.system.seeding import preserved_torch_randomness


class _Trial(NamedTuple):
    recording: Recording
    results: list[torch.Tensor]  # the outputs, all that was written, and a next random number
    effect: CaptureError | None  # what the step's Python has changed


class Rehearser:
    """Records a program's step, and later checks that the recording is still right.

    A step may change Python state in one call, as filling a cache does, if the next call then
    changes none and has the same results. All other effects end in CaptureError.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._functions: FunctionCache = {}
        self._effects: list[Effects] = []
        self._recorded = Recording()
        self._outline: Outline | None = None
        self._can_outline = False  # whether an outline is worth trying
        # The owners' attributes, if nothing else can change what the step does.
        self._owner_values: list[object] | None = None

    @contextmanager
    def undoing_on_failure(self) -> Iterator[None]:
        """Put the Python state back if the block raises, so that an eager run can start afresh."""
        try:
            yield
        except BaseException:
            for effects in reversed(self._effects):
                effects.undo()
            raise
        finally:
            self._effects.clear()

    def record(self) -> Recording:
        """Return the recording of the step as it runs once its caches are filled."""
        check_recording_works()
        first = self._try()
        self._program.note_writes(first.recording.written)
        second = self._try()
        if second.effect is not None:
            raise second.effect
        is_repeat = first.effect is None and first.recording.has_calls_of(second.recording)
        if not is_repeat and not _same_results(first, second):
            raise first.effect or CaptureError("its second call does not do what its first did")
        self._recorded, self._outline = second.recording, None
        self._note_owners()
        self._can_outline = self._program.can_change and can_outline()
        return self._recorded

    def verify(self) -> None:
        """Raise CaptureError unless the step still does what was recorded, and nothing else.

        There are three checks, from the cheapest to the dearest. The first to pass is enough.
        """
        # 1. Without running the step: it calls no user's code, and its owners are as they were.
        if self._owner_values is not None:
            now, before = _attribute_values(self._program.owners()), self._owner_values
            if len(now) == len(before) and all(map(operator.is_, now, before)):
                return
        # 2. Running its Python but computing nothing: it makes the torch calls of its outline.
        if self._outline is not None and self._follows(self._outline):
            return
        # 3. A full rehearsal against the recording. Only this check can reject the step.
        if self._try(self._recorded).effect is not None:  # it may only have filled a cache
            effect = self._try(self._recorded).effect
            if effect is not None:
                raise effect
        # The step is still right, so renew what the cheaper checks compare with.
        self._note_owners()
        self._outline = None
        if self._can_outline and self._owner_values is None:
            self._outline = self._take_outline()
            self._can_outline = self._outline is not None

    def _note_owners(self) -> None:
        self._owner_values = None
        if self._program.trusts_owners and not self._effects[-1].saw_users_code:
            self._owner_values = _attribute_values(self._program.owners())

    def _try(self, expected: Recording | None = None) -> _Trial:
        """Record one call, and undo what it does to tensors, but not to Python state."""
        effects = Effects(self._functions, self._program.owners())
        self._effects.append(effects)
        with rehearsal(expected) as recording:
            outputs = recording.record(self._program.step, within=effects.watching())
            results = []
            if expected is None:
                tensors = [*outputs, *(now for now, _ in recording.written.values())]
                results = [tensor.detach().clone() for tensor in tensors]
                results += [torch.rand((), device=tensor.device) for tensor in tensors[:1]]
        return _Trial(recording, results, effects.error())

    def _take_outline(self) -> Outline | None:
        self._recorded.keep_current_values()
        try:
            with preserved_torch_randomness():
                return take_outline(self._program.step, self._recorded)
        finally:
            self._recorded.undo_writes()

    def _follows(self, outline: Outline) -> bool:
        """Return whether the step follows its outline without effects. Any it has are undone."""
        effects = Effects(self._functions, thorough=False)
        try:
            with effects.watching():
                follows = follows_outline(self._program.step, outline)
        except CaptureError:
            follows = False
        if effects.error() is None:
            return follows
        effects.undo()
        return False


def _attribute_values(owners: Iterable[object]) -> list[object]:
    """Return the owners' attributes and the items of their dicts, such as a module's hooks."""
    values = [value for owner in owners for value in vars(owner).values()]
    return values + [item for v in values if isinstance(v, dict) and v for item in v.values()]


def _same_results(first: _Trial, second: _Trial) -> bool:
    return list(first.recording.written) == list(second.recording.written) and all(
        ours.shape == theirs.shape and ours.isclose(theirs, rtol=1e-6, equal_nan=True).all()
        for ours, theirs in zip(first.results, second.results, strict=True)
    )
