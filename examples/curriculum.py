"""A curriculum that follows the success rate: episodes begin ever further from the goal."""

from ppo import PPO


class CurriculumPPO(PPO):
    class Options(PPO.Options):
        success_to_advance: float = 0.8
        success_to_retreat: float = 0.2  # without successes there would be nothing to learn from
        stride: int = 2
        last_distance: int = 58

    def on_iteration_end(self, metrics: dict[str, float]) -> None:
        # The envs hold the level, and keep it through a resume.
        distance = metrics["curriculum/distance"] = self.training_envs.get_attr("distance")[0]
        if "train/success" not in metrics:  # no episode has ended in this iteration
            return
        if metrics["train/success"] >= self.options.success_to_advance:
            distance = min(distance + self.options.stride, self.options.last_distance)
        elif metrics["train/success"] <= self.options.success_to_retreat:
            distance = max(distance - self.options.stride, 1)
        self.training_envs.set_attr("distance", distance)
