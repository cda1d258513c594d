"""A curriculum that advances on the success rate: episodes begin ever further from the goal."""

from ppo import PPO


class CurriculumPPO(PPO):
    class Options(PPO.Options):
        success_to_advance: float = 0.8
        stride: int = 2
        last_distance: int = 58

    def on_iteration_end(self, metrics: dict[str, float]) -> None:
        # The envs hold the level, and keep it through a resume.
        distance = metrics["curriculum/distance"] = self.training_envs.get_attr("distance")[0]
        if metrics.get("train/success", 0) >= self.options.success_to_advance:
            further = min(distance + self.options.stride, self.options.last_distance)
            self.training_envs.set_attr("distance", further)
