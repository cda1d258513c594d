"""Small envs for what the stock ones lack: noisy rewards without a robot, and cheap pixels."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Inventory(gym.Env):
    """Order stock that arrives three days later, for a random demand. The return is the profit."""

    observation_space = spaces.Box(0, np.inf, (4,))  # the stock, and the orders on their way
    action_space = spaces.Box(0, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.orders = 10.0, [0.0, 0.0, 0.0]
        return self._observe(), {}

    def step(self, action):
        order = float(action[0])
        self.stock = min(self.stock + self.orders.pop(0), 100)
        self.orders.append(order)
        sold = min(self.stock, self.np_random.geometric(1 / 8))
        self.stock -= sold
        return self._observe(), 2 * sold - order - 0.1 * self.stock, False, False, {}

    def _observe(self):
        return np.array([self.stock, *self.orders], np.float32)


class Battery(gym.Env):
    """Trade power with three batteries of unlike losses, at a noisy price with a daily cycle."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,))  # the charges, the price and the hour
    action_space = spaces.Box(-1, 1, (3,))
    EFFICIENCIES = np.array([0.98, 0.9, 0.8])
    CAPACITY = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charges, self.hour, self.shock = np.zeros(3), int(self.np_random.integers(24)), 0.0
        return self._observe(), {}

    def step(self, action):
        flows = np.clip(action, -self.charges, self.CAPACITY - self.charges)
        bought = np.where(flows > 0, flows / self.EFFICIENCIES, flows * self.EFFICIENCIES)
        profit = -self._price() * float(bought.sum())
        self.charges += flows
        self.hour += 1
        self.shock = 0.8 * self.shock + self.np_random.normal(0, 0.15)
        return self._observe(), profit, False, False, {}

    def _price(self):
        return 1 + 0.4 * np.sin(self.hour * np.pi / 12) + self.shock

    def _observe(self):
        angle = self.hour * np.pi / 12
        return np.array([*self.charges, self._price(), np.sin(angle), np.cos(angle)], np.float32)


class Catch(gym.Env):
    """Move a paddle under a ball that falls at a slant, in a 40 x 40 picture. A catch earns 1."""

    CELLS, PIXELS = 10, 4
    observation_space = spaces.Box(0, 255, (CELLS * PIXELS, CELLS * PIXELS, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.paddle = 0, self.CELLS // 2
        self.column = int(self.np_random.integers(self.CELLS))
        self.slant = int(self.np_random.integers(-1, 2))
        return self._observe(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + int(action) - 1, 0), self.CELLS - 1)
        if not 0 <= self.column + self.slant < self.CELLS:
            self.slant = -self.slant
        self.row, self.column = self.row + 1, self.column + self.slant
        landed = self.row == self.CELLS - 1
        return self._observe(), float(landed and self.column == self.paddle), landed, False, {}

    def _observe(self):
        cells = np.zeros((self.CELLS, self.CELLS, 1), np.uint8)
        cells[-1, self.paddle] = 160
        cells[self.row, self.column] = 255
        if self.row and self.slant:  # a trail, which shows the slant
            cells[self.row - 1, self.column - self.slant] = 80
        return cells.repeat(self.PIXELS, 0).repeat(self.PIXELS, 1)


def door_key_pixels():
    """MiniGrid's DoorKey-5x5, as a 56 x 56 picture of what the agent sees."""
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0")))


gym.register("Inventory-v0", Inventory, max_episode_steps=365)
gym.register("Battery-v0", Battery, max_episode_steps=336)
gym.register("Catch-v0", Catch)
gym.register("DoorKeyPixels-v0", door_key_pixels)
