"""A pointer policy: it scores each entity by itself, so their number and order do not matter."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ppo import PPO, ActorCritic, Categorical


class Pointer(nn.Module):
    """Chooses the target whose embedding best matches a query made from the policy's features."""

    def __init__(self, feature_size: int, entity_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(feature_size, entity_size)
        for weight in self.query.parameters():
            nn.init.zeros_(weight)  # so that the untrained policy explores evenly

    def forward(
        self, features: Tensor, entities: Mapping[str, tuple[Tensor, Tensor]]
    ) -> Categorical:
        embeddings, present = entities["targets"]  # [batch, entity, width] and [batch, entity]
        query = self.query(features) / math.sqrt(embeddings.shape[-1])
        scores = torch.sum(embeddings * query.unsqueeze(1), -1)
        return Categorical(scores).masked(present)


class PointerNetwork(ActorCritic):
    def build_action_head(self, entity_sizes: Mapping[str, int]) -> nn.Module:
        return Pointer(self.feature_size, entity_sizes["targets"])


class PointerPPO(PPO):
    network_class = PointerNetwork
