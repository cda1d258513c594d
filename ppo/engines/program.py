"""A step, with all that an engine must know in order to run it without its Python."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from ppo.engines.kind import StepFunction


@dataclass
class Program:
    """A step that reads and writes tensors of its own, always the same ones."""

    name: str
    step: StepFunction
    # Whether the step's Python may come to do something else. It is then rehearsed in every
    # `prepare`, and must still make the calls that were recorded.
    can_change: bool = False
    # The Python values that the framework's part of the step depends on. If they change, the fast
    # step is built again.
    settings: Callable[[], Any] = tuple
    # Objects whose attributes the step must leave alone, since a replay runs no Python.
    owners: Callable[[], Iterable[object]] = tuple
    # What must be in force whenever the step's Python runs.
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext
    # What must be in force while the step is only being tried out.
    rehearsing: Callable[[], AbstractContextManager[Any]] = nullcontext
    # Is told which memory the step writes to, before the step is recorded for good.
    note_writes: Callable[[Iterable[torch.UntypedStorage]], None] = lambda storages: None
    # Whether rehearsals may be skipped while it calls no user's code and the owners are unchanged.
    trusts_owners: bool = False
    # Whether it runs eagerly, without a warning, if it writes to a tensor or draws random numbers.
    must_be_pure: bool = False
