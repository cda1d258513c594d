"""Another policy objective: PPO with an adaptive KL penalty in place of clipping."""

import torch

from ppo import PPO, Batch, Output


class KLPenaltyPPO(PPO):
    class Options(PPO.Options):
        target_kl: float = 0.01

    def on_train_start(self) -> None:
        # A tensor that is changed in place, so that the step reads nothing from the host.
        self.beta = torch.ones((), device=self.device)

    def policy_loss(self, batch: Batch, output: Output) -> torch.Tensor:
        kl = output.ratio - 1 - (output.log_prob - batch.old_log_probs)
        return batch.mean(self.beta * kl - output.ratio * batch.advantages)

    def on_iteration_end(self, metrics: dict[str, float]) -> None:
        excess = metrics["update/approx_kl"] / self.options.target_kl
        factor = 2.0 if excess > 1.5 else 0.5 if excess < 1 / 1.5 else 1.0
        metrics["kl_penalty/beta"] = self.beta.mul_(factor).clamp_(0.01, 100).item()
