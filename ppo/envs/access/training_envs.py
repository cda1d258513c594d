"""The handle through which a hook or a script reaches the training envs."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import cloudpickle

from ppo.envs.access.changes import MOST_CHANGES, NOT_REPEATED, Change, ChangeLog, Stage
from ppo.envs.access.requests import Request
from ppo.envs.backend import Backend
from ppo.errors import PPOError

Indices = int | Iterable[int] | None


class TrainingEnvs:
    """Reads and changes the training envs of this process, through wrappers and into workers.

    `indices` chooses some of the envs. A change is made again in an env that is restarted, and
    after a resume.
    """

    def __init__(
        self, envs: Backend, on_change: Callable[[], None], warn_once: Callable[[str], None]
    ) -> None:
        self._envs, self._on_change, self._warn_once = envs, on_change, warn_once
        self.stage: Stage = "setup"  # which the trainer advances
        # If saved changes are waiting: the number of the latest change when `resume` returned.
        self.latest_at_resume: int | None = None
        self._is_closed = False

    def __len__(self) -> int:
        return self._envs.num_envs

    def get_attr(self, name: str, indices: Indices = None) -> list[Any]:
        """Return each env's value of an attribute."""
        request = self._request("get_attr", name, (), {}, indices)
        if self.stage == "setup" and self.latest_at_resume is not None:
            raise PPOError(
                f"{request} came before the resumed run's changes are back in the envs. Call "
                "train(steps=0) first."
            )
        return self._ask(request, remember=False)

    def set_attr(self, name: str, value: Any, indices: Indices = None) -> None:
        """Give an attribute of each env a copy of `value`. The attribute must exist."""
        self._ask(self._request("set_attr", name, (value,), {}, indices), remember=True)

    def call(
        self,
        name: str,
        /,
        *args: Any,
        indices: Indices = None,
        remember: bool = True,
        **kwargs: Any,
    ) -> list[Any]:
        """Call a method of each env with a copy of the arguments, and return the results.

        With `remember=False` it is never made again, as suits a question or the writing of a file.
        """
        if name in ("step", "reset", "close"):
            raise PPOError(
                f"training_envs.call({name!r}) would break the episodes under way. Change an "
                "attribute that the env's next step or reset reads."
            )
        return self._ask(self._request("call", name, args, kwargs, indices), remember)

    # The rest is for the trainer.

    @property
    def log(self) -> ChangeLog:
        return self._envs.changes

    def repeat(self, request: Request) -> None:
        """Make a saved change again, now."""
        try:
            self._ask(request, remember=True)
        except PPOError as error:
            self._warn_once(f"{NOT_REPEATED} {error}")

    def note_closed(self) -> None:
        self._is_closed = True

    def restore(self, saved: Sequence[Change], clock: int, new: Sequence[Change]) -> None:
        """Add a checkpoint's changes to those of this start, and then the `new` values again."""
        made = self.log.changes
        again = [replace(change, clock=clock, stage="training") for change in new]
        log = ChangeLog(clock=clock)
        for number, change in enumerate([*made, *saved, *again], 1):
            log.add(replace(change, number=number))
        self._envs.adopt_changes(log, applied=len(made))
        if log.changes:
            self._on_change()

    def _request(
        self,
        method: Literal["get_attr", "set_attr", "call"],
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        indices: Indices,
    ) -> Request:
        if not isinstance(name, str):
            raise PPOError(f"training_envs.{method} takes a name as text, not {name!r:.80}.")
        try:
            pickled = cloudpickle.dumps((args, kwargs))
        except Exception as error:  # an object's own __reduce__ may raise anything
            raise PPOError(
                f"training_envs.{method}({name!r}) gives each env a copy of its values, but they "
                f"cannot be copied: {error}"
            ) from None
        return Request(method, name, pickled, self._chosen(indices))

    def _chosen(self, indices: Any) -> tuple[int, ...] | None:
        if indices is None:
            return None
        listed = indices.tolist() if hasattr(indices, "tolist") else indices
        listed = list(listed) if isinstance(listed, Iterable) else [listed]
        for index in listed:
            is_integer = hasattr(index, "__index__") and not isinstance(index, bool)
            if not (is_integer and 0 <= index < len(self)):
                raise PPOError(
                    f"`indices` are whole numbers from 0 to {len(self) - 1}, not {index!r:.80}."
                )
        return tuple(map(operator.index, listed))

    def _ask(self, request: Request, remember: bool) -> list[Any]:
        if self._is_closed:
            raise PPOError(f"{request} came after the training envs were closed.")
        answers = self._envs.answer(request)
        failed = [answer.error for answer in answers.values() if answer.error is not None]
        done = tuple(env for env, answer in answers.items() if answer.error is None)
        if remember and done:
            self._record(replace(request, envs=done) if failed else request)
        if failed:
            raise failed[0]
        order = range(len(self)) if request.envs is None else request.envs
        return [answers[env].value for env in order if env in answers]

    def _record(self, request: Request) -> None:
        log = self.log
        self._envs.note_change(Change(request, log.latest + 1, log.clock, self.stage))
        self._on_change()
        for name in log.forgotten_calls:
            self._warn_once(
                f"The envs have been changed over {MOST_CHANGES:,} times, or by large values, so a "
                f"resumed or restarted env gets only the latest calls of {name}(). That matters if "
                "each call builds on the one before. Use set_attr, or for a call that changes "
                "nothing, remember=False."
            )
