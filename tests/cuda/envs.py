"""A tensor env with every kind of part, which itself never makes the host wait."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

COUNT = 4


class Corridors(VectorEnv):
    """Env i ends an episode every i + 2 steps: the even ones by termination, the odd by time-out.

    `fault` is a (kind, step) that befalls env 2.
    """

    single_action_space = spaces.Dict(push=spaces.Box(-1, 1, (1,)), pick=spaces.Discrete(3))
    single_observation_space = spaces.Dict(
        place=spaces.Box(-9, 9, (1,)),
        room=spaces.Discrete(9),
        view=spaces.Box(0, 255, (4, 4, 3), np.uint8),
    )

    def __init__(self, device="cuda", mode="SameStep", fault=(None, 0), is_still=False):
        self.num_envs, self.device, self.fault, self.is_still = COUNT, device, fault, is_still
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.envs = torch.arange(COUNT, device=device)
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        self.age, self.idle = 0 * self.envs, self.envs < 0
        return self.observe(self.age), self.info()

    def faulty(self, kind, value, bad):
        if (kind, self.steps) != tuple(self.fault):
            return value
        return value.masked_fill((self.envs == 2).view(-1, *[1] * (value.ndim - 1)), bad)

    def observe(self, age):
        age = 0 * age if self.is_still else age
        view = (40 * age).to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 4, 4, 3)
        place = self.faulty("observation", age[:, None] / 2, torch.nan)
        return {"place": place, "room": self.faulty("room", age, 9), "view": view}

    def info(self):
        mask = (torch.arange(3, device=self.device) != self.age[:, None] % 3).to(torch.int8)
        mask = self.faulty("mask entry", self.faulty("empty mask", mask, 0), 2)
        return {"action_mask": mask, "age": self.age, "lives": 3 - self.age // 2}

    def step(self, actions):
        self.steps += 1
        age = (self.age + 1) * ~self.idle
        ended = age >= self.envs + 2
        rewards = self.faulty("reward", (age + self.envs) * ~self.idle / 10, torch.inf)
        is_same_step = self.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        self.age, self.idle = (age * ~ended, self.idle) if is_same_step else (age, ended)
        info = self.info() | {"final_obs": self.observe(age), "final_info": {"success": age > 3}}
        info |= {"log": {"mean age": age.float().mean(), "level": 2}, "episode": {"age": age}}
        terminated = ended & (self.envs % 2 == 0)
        return self.observe(self.age), rewards, terminated, ended & ~terminated, info
