"""The agent of `TAUGHT` in costly_envs.py."""

import numpy as np
import torch
from torch import nn

from ppo import PPO


class Teacher(PPO):
    """Changes its envs in every way, in mid-episode, and has a stream of its own."""

    def on_train_start(self):
        self.training_envs.call("harder", by=2)
        self.training_envs.set_attr("wind.speed", 0.5)
        self.probe, self.history = nn.Linear(1, 1), []

    def on_iteration_start(self):
        self.training_envs.set_attr("settings.bonus", np.random.random(), indices=0)

    def compute_critic_rewards(self, rollout, name):
        if name == "noise":
            return torch.rand_like(rollout.rewards)
        return super().compute_critic_rewards(rollout, name)

    def losses(self, batch, output):
        error = self.probe(output.value[:, None])[:, 0] - batch.infos["level"]
        return super().losses(batch, output) | {"probe": error.square().mean()}

    def on_iteration_end(self, metrics):
        self.history.append(self.training_envs.call("harder"))
        self.training_envs.set_attr("wind.speed", self.iteration / 4)
        self.scheduled["level_weight"] = -0.1 * self.iteration
