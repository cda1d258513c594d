"""PPO-Lagrangian (Ray et al. 2019): the most reward for which an episode's cost stays in bounds.

The config declares the cost as a critic. Its weight is minus a Lagrange multiplier, which rises
while the episodes cost too much, and falls while they do not.
"""

from ppo import PPO


class LagrangianPPO(PPO):
    class Options(PPO.Options):
        cost_limit: float = 25.0
        aim: float = 0.5  # the share of the limit to steer for, since costs swing around it
        multiplier_rate: float = 0.035

    def on_train_start(self) -> None:
        self.multiplier = 0.0

    def on_iteration_end(self, metrics: dict[str, float]) -> None:
        if "train/return/cost" not in metrics:  # no episode has ended in this iteration
            return
        wanted = self.options.aim * self.options.cost_limit
        excess = min(metrics["train/return/cost"] / wanted - 1, 10)  # capped, or it overshoots
        self.multiplier = max(self.multiplier + self.options.multiplier_rate * excess, 0)
        self.scheduled["cost_weight"] = -self.multiplier
