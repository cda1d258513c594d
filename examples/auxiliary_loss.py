"""A custom network with an auxiliary loss: the policy's features also predict the next frame."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ppo import PPO, ActorCritic, Batch, Output, Rollout, Schedule


class PredictingNetwork(ActorCritic):
    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self.predictor = nn.Linear(self.feature_size, math.prod(self.input_shape[1:]))

    def build_body(self, layers: Sequence[int]) -> nn.Module:
        return nn.Sequential(super().build_body(layers), nn.LayerNorm(layers[-1]))

    def forward(self, states: Any, recall: Any = None) -> Output:
        output = super().forward(states, recall)
        output.extras["next_frame"] = self.predictor(output.features)
        return output


class AuxiliaryPPO(PPO):
    network_class = PredictingNetwork

    class Options(PPO.Options):
        prediction_coef: Schedule = 0.1

    def compute_advantages(self, rollout: Rollout) -> tuple[torch.Tensor, torch.Tensor]:
        rollout.extras["next_frame"] = self.network.encoder(rollout.next_states)[:, :, -1]
        return super().compute_advantages(rollout)

    def losses(self, batch: Batch, output: Output) -> dict[str, torch.Tensor]:
        error = output.extras["next_frame"] - batch.extras["next_frame"].flatten(1)
        prediction = self.scheduled["prediction_coef"] * error.square().mean()
        return {**super().losses(batch, output), "prediction": prediction}
