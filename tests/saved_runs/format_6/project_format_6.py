"""The env and the agent of the stored run beside this file. It must never change."""

import gymnasium as gym
import numpy as np

from ppo import PPO

CONFIGS = {
    "subclass": {
        "agent": "project_format_6:Agent",
        "env": {"id": "project_format_6:Fading"},
        "network": {"policy": [4], "value_activation": "relu", "value_layer_norm": True},
        "ppo": {"gamma": 0.5, "extend_horizon": True, "kl_budget": 1e-4, "weight_decay": 0.5},
    }
}
FINISHED = []


class Fading(gym.Env):
    """Its first step pays more with every episode, so the horizon extends after the resume."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.prize = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._look(), {}

    def step(self, action):
        self.age += 1
        reward = self.prize * (self.age == 1) - abs(float(action[0]) - self.goal)
        return self._look(), reward, False, self.age == 5, {}

    def _look(self):
        self.goal = float(self.np_random.uniform(-1, 1))
        return np.array([self.goal], np.float32)


class Agent(PPO):
    def on_iteration_end(self, metrics):
        self.training_envs.set_attr("prize", float(self.iteration))
