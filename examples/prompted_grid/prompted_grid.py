"""A grid world whose goal is told by a sentence embedding.

Each corner is a goal, and a coin lies somewhere between them. The prompt names a corner by its
colour, and says whether to bring the coin. An episode ends at the first corner reached.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIZE, EPISODE_STEPS = 5, 30
GOALS = {(0, 0): "red", (0, 4): "green", (4, 0): "blue", (4, 4): "yellow"}
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
FLOOR = [cell for cell in np.ndindex(SIZE, SIZE) if cell not in GOALS]


class PromptedGrid(gym.Env):
    """`env.tasks` supplies `prompts`, [row, width], and `labels`, an array for each CSV column."""

    def __init__(self, prompts: Any, labels: dict[str, np.ndarray]) -> None:
        self.prompts, self.labels = prompts, labels
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            prompt=spaces.Box(-np.inf, np.inf, prompts.shape[1:]),
            position=spaces.MultiDiscrete([SIZE, SIZE]),
            to_coin=spaces.MultiDiscrete([2 * SIZE - 1] * 2, start=[1 - SIZE] * 2),
            has_coin=spaces.Discrete(2),
        )

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.row = self.np_random.integers(len(self.prompts))
        self.position, self.coin = self.np_random.choice(FLOOR, 2, replace=False)
        self.has_coin, self.steps = False, 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self.position = np.clip(self.position + MOVES[action], 0, SIZE - 1)
        self.steps += 1
        wants_coin, reward = bool(self.labels["coin"][self.row]), -0.01
        if not self.has_coin and (self.position == self.coin).all():
            self.has_coin = True
            reward += 0.5 if wants_coin else -0.5
        goal = GOALS.get(tuple(self.position))
        success = goal == self.labels["target"][self.row] and self.has_coin == wants_coin
        ends = goal is not None, self.steps >= EPISODE_STEPS
        return self.observe(), reward + success, *ends, {"is_success": success}

    def observe(self) -> dict[str, Any]:
        return {
            "prompt": self.prompts[self.row],
            "position": self.position,
            "to_coin": (self.coin - self.position) * (not self.has_coin),
            "has_coin": int(self.has_coin),
        }
