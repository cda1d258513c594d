"""Evaluating during training: the scores, the video, and which policy is the best so far."""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ppo.config.keys import Config
from ppo.errors import warn
from ppo.evaluation.evaluator import Evaluator, OutOfTime
from ppo.evaluation.result import Evaluation
from ppo.evaluation.video import film, record_clip
from ppo.policy.loading import saved_policies
from ppo.records.gif import Clip
from ppo.rollout.base_collector import BaseCollector
from ppo.system.ranks import Ranks
from ppo.system.seeding import Stream, derive_seed

_CLIP_SIDE = 320  # pixels


class Validator:
    """Scores the policy on rank 0, on fixed seeds, and remembers the best score.

    Scores compare only if they were measured alike. After a resume the env's reward may be another,
    and the cap on episodes may grow within a run, so `best` is then scored again.
    """

    def __init__(
        self, evaluator: Evaluator, collector: BaseCollector, config: Config, ranks: Ranks
    ) -> None:
        self._evaluator, self._collector = evaluator, collector
        self._config, self._ranks = config, ranks
        self.best: dict[str, float] | None = None  # its `mean_return` and `step`
        self._best_is_inherited = False
        self._best_was_cut_at: int | None = None  # the cap, if that cut off any of its episodes
        self._warned_of_cap = False

    def try_out(self) -> None:
        """Build the evaluation envs and draw one frame, so that bad input fails before the run."""
        self._evaluator.open(self._config.eval.episodes)
        if self._config.eval.video:
            self._record(self._config.replace("eval", video_steps=1))

    def inherit(self, best: dict[str, float] | None, seems_unchanged: bool) -> None:
        """Take over the best score of a run that is resumed, to be checked before it is used.

        A custom network may depend on state that `best` lacks, so that a new score would be false.
        Its old one stands if the env `seems_unchanged`.
        """
        is_custom = self._evaluator.policy.network.has_own_code
        self.best = best
        self._best_is_inherited = best is not None and not (is_custom and seems_unchanged)

    def validate(self, patience: float = math.inf) -> Evaluation | None:
        """Return the policy's score, or None if playing takes more than `patience` seconds."""

        def play() -> Evaluation | None:
            try:
                return self._evaluator.validate(patience)
            except OutOfTime:
                return None

        result = self._ranks.from_rank0(play)
        if result is not None:
            self.warn_of_cap(result, validating=True)
        return result

    def offer(self, result: Evaluation, step: int) -> bool:
        """Make a score the best one if it is no worse than that, and return whether it is."""
        if self.best is not None and result.mean_return < self.best["mean_return"]:
            return False
        self._set_best(result, step)
        return True

    def renew_best(self, read_best: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
        """Score `best` again if need be. If its score changes, return its checkpoint with that."""
        cap = self._ranks.from_rank0(lambda: self._evaluator.cap(validating=True))
        is_stale = self._best_is_inherited or self._best_was_cut_at not in (None, cap)
        if self.best is None or not is_stale:
            return None
        before, checkpoint = self.best, read_best()  # which only rank 0 gets
        result = self._ranks.from_rank0(lambda: checkpoint and self._score(checkpoint))
        if not result:  # the file is gone, so the next policy takes its place
            self.best = None
            return None
        self._set_best(result, int(before["step"]))
        if checkpoint is None or self.best == before:
            return None
        checkpoint["training"]["best"] = self.best
        return checkpoint

    def video(self) -> Clip:
        return self._record(self._config)

    def warn_of_cap(self, result: Evaluation, validating: bool = False) -> None:
        """Warn, once, of episodes that `eval.max_episode_steps` has cut off."""
        if result.capped_episodes and not self._warned_of_cap and self._ranks.leads:
            self._warned_of_cap = True
            warn(
                f"{result.capped_episodes} of {result.episodes} evaluation episodes were cut off "
                f"after eval.max_episode_steps ({self._evaluator.cap(validating):,}) steps. "
                "Raise it if they end later, or set eval.random_when_stuck=true if the policy is "
                "standing still. If they never end, compare eval/reward_per_step."
            )

    def _set_best(self, result: Evaluation, step: int) -> None:
        self.best = {"mean_return": result.mean_return, "step": step}
        self._best_is_inherited = False
        self._best_was_cut_at = None
        if result.capped_episodes:
            self._best_was_cut_at = max(result.lengths)
        else:  # its rivals must be allowed to play as long
            self._evaluator.episode_cap.note(max(result.lengths))

    def _score(self, checkpoint: dict[str, Any]) -> Evaluation:
        """Score a checkpoint's weights, and leave the policies and training envs as they were."""
        policies = self._evaluator.policy.all_policies
        shares_envs = self._evaluator.borrowed is not None
        current = [copy.deepcopy(policy.state_dict()) for policy in policies]
        try:
            for policy, entry in zip(policies, saved_policies(checkpoint), strict=True):
                policy.load_state_dict(entry["policy"])
            with self._collector.undisturbed() if shares_envs else nullcontext():
                return self._evaluator.validate()
        finally:
            for policy, weights in zip(policies, current, strict=True):
                policy.load_state_dict(weights)

    def _record(self, config: Config) -> Clip:
        seed, evaluator = derive_seed(config.run.seed, Stream.VALIDATION), self._evaluator
        if evaluator.borrowed is not None:
            return film(evaluator, config, seed, _CLIP_SIDE)
        number = evaluator.first_env + evaluator.open(config.eval.episodes).num_envs
        return record_clip(
            evaluator.policy, config, evaluator.source, seed, _CLIP_SIDE, first_env=number
        )
