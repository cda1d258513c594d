"""Tiny envs whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """The observation is `offset` plus the episode's step number."""

    def __init__(
        self, length=3, end="truncate", reward=1.0, offset=0.0, slope=1.0, in_place=False, box=None
    ):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Discrete(2) if box is None else spaces.Box(*box, (1,))
        self.length, self.end, self.reward = length, end, reward
        self.offset, self.slope, self.in_place = offset, slope, in_place
        self.array = np.zeros(1, np.float32)
        self.actions, self.seeds, self.total, self.closed = [], [], 0, False

    def observe(self):
        self.array[0] = self.offset + self.slope * self.t
        return self.array if self.in_place else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.t += 1
        self.total += 1
        over = self.t == self.length
        terminated, truncated = over and self.end != "truncate", over and self.end != "terminate"
        return self.observe(), self.reward, terminated, truncated, self.info()

    def info(self):
        return {}

    def close(self):
        self.closed = True


class Reporting(Counter):
    """Mentions success at the end of every other episode, and its step number always."""

    def info(self):
        won = self.t == self.length and self.total // self.length % 2
        return {"t": self.t} | ({"is_success": True} if won else {})


class Faulty(Counter):
    """Misbehaves at its own step `at`."""

    def __init__(self, fault, at=50):
        super().__init__(length=20)
        self.fault, self.at = fault, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.total == self.at:
            if self.fault == "raise":
                raise RuntimeError("the simulator crashed")
            if self.fault == "observation":
                observation[0] = np.nan
            else:
                reward = np.inf
        return observation, reward, *rest


class Frames(Counter):
    """Byte images filled with 10 times the episode's number, plus the step number."""

    def __init__(self, length=3, shape=(6, 8)):
        super().__init__(length)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def observe(self):
        return np.full(
            self.observation_space.shape, (10 * len(self.seeds) + self.t) % 256, np.uint8
        )


class NeedsFire(Counter):
    """Nothing moves until action 1 is played; then the episode lasts three more steps."""

    def step(self, action):
        if self.t == 0 and action != 1:
            return self.observe(), 0.0, False, False, {}
        return super().step(action)


class Matching(gym.Env):
    """One-step episodes that pay 1 for repeating the observation. Both spaces start at -1."""

    observation_space = spaces.Discrete(3, start=-1)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(-1, 2))
        return self.cue, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.cue, float(action == self.cue), True, False, {"is_success": action == self.cue}


class Delayed(Matching):
    """As Matching, but the cue is gone by the time the answer counts."""

    observation_space = spaces.Discrete(4, start=-1)

    def reset(self, *, seed=None, options=None):
        self.waiting = True
        return super().reset(seed=seed)

    def step(self, action):
        if self.waiting:
            self.waiting = False
            return 2, 0.0, False, False, {}
        return super().step(action)


class Aiming(gym.Env):
    """The observation is 1000 + x for x in [-1, 1]; the best action in [50, 60] is 55 + 4x."""

    observation_space = spaces.Box(999, 1001, (1,))
    action_space = spaces.Box(50, 60, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([1000 + self.x]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        miss = abs(float(action[0]) - (55 + 4 * self.x))
        return np.float32([1000 + self.x]), -miss, True, False, {}


class Spot(gym.Env):
    """One-step episodes: say which quarter of a 36 x 36 RGB picture holds the bright square."""

    action_space = spaces.Discrete(4)

    def __init__(self, channels_first=False):
        self.channels_first = channels_first
        shape = (3, 36, 36) if channels_first else (36, 36, 3)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.quarter = int(self.np_random.integers(4))
        row, column = 18 * np.array(divmod(self.quarter, 2)) + self.np_random.integers(2, 10, 2)
        picture = self.np_random.integers(0, 30, (36, 36, 3), np.uint8)
        picture[row : row + 7, column : column + 7] = 255
        self.picture = picture.transpose(2, 0, 1) if self.channels_first else picture
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.quarter), True, False, {}
