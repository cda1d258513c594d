"""A step applied to each row of a tensor, with its results gathered on the device."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, cast

import torch

from ppo.engines.choice import EngineChoice
from ppo.engines.engine import Engine
from ppo.engines.kind import Repeatable
from ppo.engines.program import Program
from ppo.errors import PPOError

RowStep = Callable[[torch.Tensor], dict[str, torch.Tensor]]


class RowLoop(Engine):
    """Runs `step`, which maps a row to named scalars, on one row after another.

    `after_step` is Python that follows every step, and is never recorded. `name` and the other
    keyword arguments are the fields of `Program`, which explains them.
    """

    def __init__(
        self,
        name: str,
        step: RowStep,
        choice: EngineChoice,
        *,
        can_change: bool,
        settings: Callable[[], Any] = tuple,
        owners: Callable[[], Iterable[object]] = tuple,
        mode: Callable[[], AbstractContextManager[Any]] = nullcontext,
        rehearsing: Callable[[], AbstractContextManager[Any]] = nullcontext,
        note_writes: Callable[[Iterable[torch.UntypedStorage]], None] = lambda storages: None,
        after_step: Callable[[], None] | None = None,
    ) -> None:
        self._row = torch.empty(0)
        self._names: list[str] = []
        self._results: list[torch.Tensor] = []  # each [step, name]
        self._after_step = after_step
        self._repeatable: Repeatable | None = None  # the step, if it can take all rows at once
        self._mode = ExitStack()

        def stacked() -> list[torch.Tensor]:
            results = step(self._row)
            self._names = list(results)
            with torch.no_grad():
                return [torch.stack(list(results.values()))]

        program = Program(
            name,
            stacked,
            can_change=can_change,
            settings=settings,
            owners=owners,
            mode=mode,
            rehearsing=rehearsing,
            note_writes=note_writes,
        )
        super().__init__(program, choice)

    def start(self, row: torch.Tensor) -> None:
        """Get ready for a series of `run`s. `row` is a real one, to prove a fast step on."""
        if self._row.shape != row.shape:
            self._row = torch.empty_like(row)
        self._row.copy_(row)
        self.prepare()
        can_repeat = isinstance(self.step, Repeatable) and self._after_step is None
        self._repeatable = cast(Repeatable, self.step) if can_repeat else None

    def run(self, row: torch.Tensor) -> None:
        """Take one step. Nothing is read from the device; `take_results` ends a series of steps."""
        if not self._results and not self.replays:
            self._mode.enter_context(self.program.mode())
        names = self._names
        self._row.copy_(row)
        (result,) = self.step()
        if self._results and names != self._names:
            raise PPOError(
                f"One minibatch gave {names}, and the next {self._names}. Return every "
                "loss term every time, multiplied by 0 where it does not apply."
            )
        self._results.append((result.clone() if self.kind.reuses_outputs else result)[None])
        if self._after_step is not None:
            self._after_step()

    def run_all(self, rows: torch.Tensor) -> None:
        """Take a step on each of `rows`, in one call if the engine can do that."""
        if self._repeatable is not None:
            self._results.append(self._repeatable.repeat(self._row, rows))
        else:
            for row in rows:
                self.run(row)

    def take_results(self) -> dict[str, torch.Tensor]:
        """End the series of steps, and return each result as a tensor of shape [step]."""
        results = self._results
        self.abandon()
        return dict(zip(self._names, torch.cat(results).T.contiguous(), strict=True))

    def abandon(self) -> None:
        """End the series of steps, if one is under way, and drop its results."""
        self._mode.close()
        self._results = []
