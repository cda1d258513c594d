"""A winding corridor whose only reward lies at its far end, where random steps never get."""

from typing import Any

import gymnasium as gym

PLAN = """\
S..........
##########.
...........
.##########
...........
##########.
...........
.##########
..........G""".splitlines()
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
STEP_LIMIT = 150


def corridor() -> list[tuple[int, int]]:
    """Return the open cells in order, from the goal back to the start."""
    cells = []
    for y, row in enumerate(PLAN):
        columns = [x for x, mark in enumerate(row) if mark != "#"]
        cells += [(y, x) for x in (columns[::-1] if y % 4 == 2 else columns)]
    return cells[::-1]


CELLS = corridor()


class Maze(gym.Env[int, int]):
    """The agent sees which cell it is in. An episode begins `distance` steps from the goal."""

    observation_space: gym.Space[Any] = gym.spaces.Discrete(len(CELLS))
    action_space: gym.Space[Any] = gym.spaces.Discrete(len(MOVES))

    def __init__(self, distance: int = len(CELLS) - 1) -> None:
        self.distance = distance

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell, self.steps = self.distance, 0
        return self.cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        (y, x), (down, right) = CELLS[self.cell], MOVES[action]
        if (y + down, x + right) in CELLS:
            self.cell = CELLS.index((y + down, x + right))
        self.steps += 1
        arrived = self.cell == 0
        return self.cell, float(arrived), arrived, self.steps >= STEP_LIMIT, {"success": arrived}
