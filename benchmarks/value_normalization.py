"""A critic that learns standardised returns: one of the ablation's candidates."""

import copy

import torch

from ppo import PPO, Rollout
from ppo.policy.normalizers import RunningMoments


class ValueNormalizingPPO(PPO):
    class Options(PPO.Options):
        normalize_values: bool = False

    def on_train_start(self) -> None:
        self.moments, self.counted_steps = RunningMoments(), 0

    def compute_advantages(self, rollout: Rollout) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.options.normalize_values:
            return super().compute_advantages(rollout)
        plain, moments = copy.copy(rollout), self.moments
        plain.values = (rollout.values * moments.std + moments.mean).float()
        plain.next_values = (rollout.next_values * moments.std + moments.mean).float()
        advantages, returns = super().compute_advantages(plain)
        if self.counted_steps < self.steps:  # once for each rollout
            self.counted_steps = self.steps
            moments.update(returns[rollout.valid])
        return advantages, ((returns - moments.mean) / moments.std).float()
