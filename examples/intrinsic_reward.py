"""An intrinsic reward: random network distillation (Burda et al. 2018).

A predictor learns to imitate a fixed random network on the states seen so far. Where it is still
wrong the state is new, and reaching it earns a bonus.
"""

import math

import torch
from torch import nn

from ppo import PPO, Batch, Output, Rollout, Schedule


class CuriousPPO(PPO):
    class Options(PPO.Options):
        bonus: Schedule = 1.0
        width: int = 64

    def on_train_start(self) -> None:
        inputs, width = math.prod(self.network.input_shape), self.options.width
        self.target, self.predictor = (
            nn.Sequential(
                nn.Flatten(), nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width)
            )
            for _ in range(2)
        )
        self.target.requires_grad_(False)

    def novelty(self, states: torch.Tensor) -> torch.Tensor:
        inputs = self.network.encoder(states)
        error: torch.Tensor = self.predictor(inputs) - self.target(inputs)
        return error.square().mean(-1)

    @torch.no_grad()
    def compute_rewards(self, rollout: Rollout) -> torch.Tensor:
        novelty = self.novelty(rollout.next_states.flatten(0, 1)).view_as(rollout.rewards)
        return rollout.rewards + self.scheduled["bonus"] * novelty

    def losses(self, batch: Batch, output: Output) -> dict[str, torch.Tensor]:
        return {**super().losses(batch, output), "novelty": self.novelty(batch.states).mean()}
