"""How far a run has got."""

from dataclasses import dataclass


@dataclass
class Progress:
    """The counters of a run, which the trainer advances and its parts read."""

    steps: int = 0  # env steps, over all envs and ranks
    iteration: int = 0  # the number of finished updates
    stopping: bool = False  # whether a hook has asked to end training
    rollbacks: int = 0  # the number of updates that were undone and repeated
