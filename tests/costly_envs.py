"""Envs that report a cost, or whose attributes a hook changes. Workers import it without torch."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np


class Toll(gym.Env):
    """Step n of an episode pays n, and costs 10 n unless it is the second.

    Episodes end in turn by termination after 3 steps, and by a time limit after 4.
    """

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, price=10.0):
        self.price, self.length = price, 4

    def reset(self, *, seed=None, options=None):
        self.age, self.length = 0, 7 - self.length
        return np.zeros(1, np.float32), {"parts": {"cost": 999.0}}

    def step(self, action):
        self.age += 1
        info = {} if self.age == 2 else {"parts": {"cost": self.price * self.age, "note": "paid"}}
        over = self.age == self.length
        ends = over and self.length == 3, over and self.length == 4
        return np.array([self.age], np.float32), self.age, *ends, info


class Shop(gym.Env):
    """One choice among three goods, whose costs are on another scale than their rewards."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(3)
    REWARDS, COSTS = (0, 6, 9), (0, 200, 1000)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        info = {"cost": self.COSTS[action]}
        return np.ones(1, np.float32), self.REWARDS[action], True, False, info


class Wind:
    def __init__(self):
        self.speed = 0.0


class Levels(gym.Env):
    """Its reward shows its level, its wind and its settings at every step. It fails on demand."""

    observation_space = gym.spaces.Box(-99, 99, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, level=0, length=40, fault=None):
        self.level, self.length, self.fault = level, length, fault
        self.wind, self.settings = Wind(), {"bonus": 0.0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.first_level = 0, self.level
        return self.observe(), {}

    def observe(self):
        return np.array([self.first_level, self.np_random.random()], np.float32)

    def step(self, action):
        if self.fault and Path("fuse").exists():
            Path("fuse").unlink()
            os._exit(7) if self.fault == "die" else 1 / 0
        self.age += 1
        reward = self.level + self.wind.speed + self.settings["bonus"] + action / 8
        return self.observe(), reward, False, self.age == self.length, {"level": self.level}

    def harder(self, by=1):
        assert self.age >= 0, "it needs a reset first"
        self.level += by
        return self.level

    def write_note(self, name):
        with open(name, "a") as file:
            file.write("x")

    def lock(self):
        return (number for number in ())


class SavedLevels(Levels):
    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


TAUGHT = (
    "env.id=tests.costly_envs:Levels agent=tests.teacher:Teacher "
    "ppo.critics={level: {info_key: level}, noise: {weight: 0.5, gamma: 0.5, episodic: false}}"
)
