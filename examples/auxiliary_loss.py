"""A custom network with an auxiliary loss: the policy's features also predict the next frame."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from ppo import (
    PPO,
    ActorCritic,
    ArrayDict,
    Batch,
    ConvLayer,
    NetworkSpec,
    Output,
    RecurrentState,
    Rollout,
    Schedule,
)


class PredictingNetwork(ActorCritic):
    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.predictor = nn.Linear(self.feature_size, math.prod(self.input_shape[1:]))

    def build_body(self, layers: Sequence[int | ConvLayer]) -> nn.Module:
        width = layers[-1]
        assert isinstance(width, int), "the last layer must be a dense one"
        return nn.Sequential(super().build_body(layers), nn.LayerNorm(width))

    def forward(
        self, states: torch.Tensor | ArrayDict, recall: RecurrentState | None = None
    ) -> Output:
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
