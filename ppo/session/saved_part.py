"""The interface of a part of the training state that a checkpoint holds."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from ppo.config.keys import Config

Entries = dict[str, Any]


@dataclass(frozen=True)
class Resumption:
    """The circumstances of a resume."""

    before: Config  # what the run was trained with so far
    config: Config  # what it goes on with
    steps: int
    same_ranks: bool

    @property
    def schedule_position(self) -> int:
        return self.steps // self.config.rollout_size


class SavedPart(Protocol):
    """One part of the training state. It owns some entries of a checkpoint's `training`."""

    per_rank: ClassVar[bool] = False  # whether each rank has state of its own

    def save(self, mid_iteration: bool) -> Entries:
        """Return its entries, as tensors and plain data."""

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        """Take its entries from `state`, and return the reasons why that is not exact."""
