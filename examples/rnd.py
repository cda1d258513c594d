"""Random network distillation with two value heads (Burda et al. 2018).

A predictor learns to imitate a fixed random network, and its error marks a state as new. That
novelty is a stream of its own, with its own discount and a return that outlasts the episode.
"""

import math

import torch
from torch import nn

from ppo import PPO, Batch, Output, Rollout


def small_network(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 32))


class RND(PPO):
    def on_train_start(self) -> None:
        inputs = math.prod(self.network.input_shape)
        self.target = small_network(inputs).requires_grad_(False)
        self.predictor = small_network(inputs)

    def error(self, states: torch.Tensor) -> torch.Tensor:
        inputs = self.network.encoder(states).detach()
        difference: torch.Tensor = self.predictor(inputs) - self.target(inputs)
        return difference.square().mean(-1)

    @torch.no_grad()
    def compute_critic_rewards(self, rollout: Rollout, name: str) -> torch.Tensor:
        errors = self.error(rollout.next_states.flatten(0, 1)).view_as(rollout.rewards)
        # The errors shrink as the predictor learns, but the weight should keep its meaning.
        return errors / (errors.std() + 1e-12)

    def losses(self, batch: Batch, output: Output) -> dict[str, torch.Tensor]:
        return {**super().losses(batch, output), "predictor": batch.mean(self.error(batch.states))}
