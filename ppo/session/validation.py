"""Evaluating during training: the scores, the video, and which policy is the best so far."""

from ppo.config.keys import Config
from ppo.errors import warn
from ppo.evaluation.evaluator import Evaluation, Evaluator
from ppo.evaluation.video import record_clip
from ppo.records.gif import Clip
from ppo.system.ranks import Ranks
from ppo.system.seeding import Stream, derive_seed

_CLIP_SIDE = 320  # pixels


class Validator:
    """Scores the policy on rank 0, on fixed seeds, and remembers the best score."""

    def __init__(self, evaluator: Evaluator, config: Config, ranks: Ranks) -> None:
        self._evaluator, self._config, self._ranks = evaluator, config, ranks
        self.best: dict[str, float] | None = None  # its `mean_return` and `step`
        self._warned_of_cap = False

    def try_out(self) -> None:
        """Build the evaluation envs and draw one frame, so that bad input fails before the run."""
        self._evaluator.open(self._config.eval.episodes)
        if self._config.eval.video:
            self._record(self._config.replace("eval", video_steps=1))

    def validate(self, step: int) -> tuple[Evaluation, bool]:
        """Return the policy's score, and whether it is the new best."""
        result = self._ranks.from_rank0(self._evaluator.validate)
        self.warn_of_cap(result)
        is_best = self.best is None or result.mean_return >= self.best["mean_return"]
        if is_best:
            self.best = {"mean_return": result.mean_return, "step": step}
        return result, is_best

    def video(self) -> Clip:
        return self._record(self._config)

    def warn_of_cap(self, result: Evaluation) -> None:
        """Warn, once, of episodes that `eval.max_episode_steps` has cut off."""
        if result.capped_episodes and not self._warned_of_cap:
            self._warned_of_cap = True
            warn(
                f"{result.capped_episodes} of {result.episodes} evaluation episodes were cut off "
                f"after eval.max_episode_steps ({self._config.eval.max_episode_steps:,}) steps. "
                "Raise it, or set eval.random_when_stuck=true if the policy is standing still."
            )

    def _record(self, config: Config) -> Clip:
        seed = derive_seed(config.run.seed, Stream.VALIDATION)
        return record_clip(self._evaluator.policy, config, self._evaluator.source, seed, _CLIP_SIDE)
