"""The table of operations, and what a rule in it gets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppo.engines.fusion.emitter import Emitter


class LeaveToTorch(Exception):
    """Raised by a rule, before it emits anything, to have torch run this call."""


@dataclass
class Call:
    """One recorded operation. Its arguments are attributes, named as in torch's schema.

    A tensor is a View. An argument that this overload of the operation lacks is None.
    """

    name: str  # without the underscore of an in-place form
    arguments: dict[str, Any]
    results: list[Any]  # those of an in-place form are among its arguments
    in_place: bool

    def __getattr__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def result(self) -> Any:
        return self.results[0]

    @property
    def axis(self) -> int:
        """The argument `dim`, counted from the first axis of the argument `self`."""
        return int(self.dim % max(self.self.ndim, 1))


Rule = Callable[[Emitter, Call], None]

# By the name of the ATen operation. A rule serves all its overloads, and its in-place form.
OPERATIONS: dict[str, Rule] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """Enter the decorated rule in the table."""

    def enter(rule: Rule) -> Rule:
        OPERATIONS.update(dict.fromkeys(names, rule))
        return rule

    return enter
