"""An env in which the agent picks one of a set of entities."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Observation = dict[str, Any]


class Nearest(gymnasium.Env[Observation, np.int64]):
    """Shows a goal and `count` targets, and pays 1 for choosing the target nearest to the goal.

    The targets lie in random slots out of `capacity`, and the action is a slot. An episode has 10
    rounds, so the best return is 10, and guessing gets 10 / `count`.
    """

    def __init__(self, count: int = 4, capacity: int = 12) -> None:
        if not 1 <= count <= capacity:
            raise ValueError(f"count must be from 1 to the capacity, {capacity}, not {count}")
        self.count, self.capacity = count, capacity
        targets: dict[str, spaces.Space[Any]] = {
            "features": spaces.Box(-1, 1, (capacity, 2)),
            "mask": spaces.MultiBinary(capacity),
        }
        self.observation_space = spaces.Dict(
            goal=spaces.Box(-1, 1, (2,)), targets=spaces.Dict(targets)
        )
        self.action_space = spaces.Discrete(capacity)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.rounds = 0
        return self._deal()

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reward = float(action == self.nearest)
        self.rounds += 1
        observation, info = self._deal()
        return observation, reward, self.rounds == 10, False, info

    def _deal(self) -> tuple[Observation, dict[str, Any]]:
        points = self.np_random.uniform(-1, 1, (self.count + 1, 2)).astype(np.float32)
        goal, positions = points[0], points[1:]
        slots = self.np_random.permutation(self.capacity)[: self.count]
        self.nearest = slots[np.square(positions - goal).sum(1).argmin()]
        features, mask = np.zeros((self.capacity, 2), np.float32), np.zeros(self.capacity, np.int8)
        features[slots], mask[slots] = positions, 1
        targets = {"features": features, "mask": mask}
        return {"goal": goal, "targets": targets}, {"action_mask": mask}
