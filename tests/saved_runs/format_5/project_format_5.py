"""The env and the agent of the stored run beside this file. It must never change."""

import gymnasium as gym
import numpy as np

from ppo import PPO

CONFIGS = {
    "subclass": {
        "agent": "project_format_5:Agent",
        "env": {
            "id": "project_format_5:Windy",
            "schedules": {"wind": {"points": [[0, 0.0], [1, 0.5]]}},
        },
        "network": {"policy": [4]},
        "ppo": {"critics": {"cost": {"info_key": "parts.cost"}, "far": {"episodic": False}}},
        "eval": {"env": {"kwargs": {"wind": 0.25}}},
    }
}
FINISHED = []


class Windy(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, wind=0.0):
        self.wind, self.toll = wind, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._look(), {}

    def step(self, action):
        push, self.age = float(action[0]), self.age + 1
        reward = -abs(push + self.wind - self.goal)
        info = {"parts": {"cost": self.toll * push**2}}
        return self._look(), reward, False, self.age == 21, info

    def raise_toll(self, by):
        self.toll += by

    def _look(self):
        self.goal = float(self.np_random.uniform(-1, 1))
        return np.array([self.goal], np.float32)


class Agent(PPO):
    def compute_critic_rewards(self, rollout, name):
        if name == "far":
            return rollout.observations[..., 0].abs()
        return super().compute_critic_rewards(rollout, name)

    def on_iteration_end(self, metrics):
        self.training_envs.call("raise_toll", by=2, indices=0)
        self.scheduled["cost_weight"] = -0.1 * self.iteration
