"""Scoring a policy on envs of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppo.arrays import to_numpy
from ppo.config.keys import Config, EvalEnvConfig
from ppo.config.references import is_importable
from ppo.diagnostics.stuck import StuckDetector
from ppo.envs.backend import Backend
from ppo.envs.making.builder import EnvSource
from ppo.envs.making.registry import find_env
from ppo.envs.opening import open_envs
from ppo.envs.tasks.tasks import Tasks
from ppo.errors import ConfigError, blaming, warn
from ppo.policy.policy import Policy
from ppo.rollout.episodes import Episodes, Scorekeeper
from ppo.rollout.step_check import check_masks, check_step, report_restarts
from ppo.spaces.mask_format import RandomActions
from ppo.system.seeding import Stream, derive_seed, isolated_randomness


@dataclass
class Evaluation(Episodes):
    """The result of an evaluation."""

    capped_episodes: int = 0  # cut off by eval.max_episode_steps
    stuck_steps: int = 0  # steps taken while the env was stuck
    random_actions: int = 0  # of those, the ones that eval.random_when_stuck replaced

    def to_dict(self) -> dict[str, Any]:
        """Return the summary and every field, as `ppo evaluate --json` prints them."""
        names = ("episodes", "mean_return", "std_return", "mean_length", "success_rate")
        return {name: getattr(self, name) for name in names} | vars(self)

    def metrics(self, prefix: str, score_range: Sequence[float] | None) -> dict[str, float]:
        counts = ("capped_episodes", "stuck_steps", "random_actions")
        counted = {f"{prefix}/{name}": getattr(self, name) for name in counts}
        return super().metrics(prefix, score_range) | counted

    def __str__(self) -> str:
        parts = [
            f"return {self.mean_return:.6g} +/- {self.std_return:.3g} "
            f"over {self.episodes} episodes",
            f"length {self.mean_length:.6g}",
        ]
        if self.success_rate is not None:
            parts.append(f"success {self.success_rate:.0%}")
        if self.capped_episodes:
            parts.append(f"{self.capped_episodes} cut off by eval.max_episode_steps")
        if self.stuck_steps:
            parts.append(f"stuck for {self.stuck_steps} steps, {self.random_actions} at random")
        return ", ".join(parts)


def evaluation_config(config: Config, source: EnvSource | None = None) -> Config:
    """Return the config with `eval.env.id` as its env, unless `source` stands in for both."""
    env_id = config.eval.env.id
    if env_id is None or source is not None:
        return config
    if not is_importable(env_id):
        raise ConfigError(
            f"the evaluation env ({env_id}) was passed from Python and cannot be imported. Pass "
            "eval_env= again, name one with eval.env.id=ID or eval.env.id=module:function, or set "
            "eval.env.id=null to evaluate on the training env",
            "eval.env.id",
        )
    config = config.replace("env", id=env_id).replace("eval", env=EvalEnvConfig())
    with config.origin.locating(), blaming("eval.env.id"):
        find_env(config)
    return config


class Evaluator:
    """Scores a policy, on envs that stay open between evaluations until `close`.

    It touches neither the normaliser nor the global random state, so evaluating more or less often
    does not change what is learned. `source` stands in for the config's env. `before_use` is called
    whenever the envs are about to be reset, for the sake of whoever shares them.
    """

    def __init__(
        self,
        policy: Policy,
        config: Config,
        source: EnvSource | None = None,
        before_use: Callable[[], None] | None = None,
    ) -> None:
        self.policy = policy
        self.config = evaluation_config(config, source)
        self.source = source
        self._before_use = before_use
        self._envs: Backend | None = None
        self._requested = 0

    @property
    def test_episodes(self) -> int:
        """The number of episodes in the run's final test."""
        return self.config.eval.test_episodes or self.config.eval.episodes

    def test(
        self, episodes: int | None = None, seed: int | None = None, deterministic: bool = True
    ) -> Evaluation:
        """Evaluate on seeds that neither trained the policy nor chose `best`."""
        is_runs_own = episodes is None
        episodes = self.test_episodes if episodes is None else episodes
        seed = self.config.run.seed if seed is None else seed
        if episodes < 1 or seed < 0:
            raise ConfigError(
                f"expected 1 or more episodes and a seed of 0 or more: {episodes=}, {seed=}"
            )
        if not is_runs_own:  # a run warns of its own numbers as it starts
            self._warn_of_unscored_targets(episodes)
        return self.play(episodes, derive_seed(seed, Stream.TEST), deterministic)

    def validate(self) -> Evaluation:
        """Evaluate during training, on the same seeds each time so that scores compare."""
        seed = derive_seed(self.config.run.seed, Stream.VALIDATION)
        return self.play(self.config.eval.episodes, seed, deterministic=True)

    def open(self, episodes: int) -> Backend:
        """Return envs for playing so many episodes, and open them unless they are open."""
        rounds = math.ceil(episodes / self.config.env.num_envs)
        count = math.ceil(episodes / rounds)  # the fewest envs that need no more rounds
        if self._envs is None or count != self._requested:
            self.close()
            if self._before_use is not None:  # opening a vector env resets it
                self._before_use()
            with isolated_randomness(self.config.run.seed):
                self._envs = open_envs(self.config, count, self.source, evaluating=True)
            self._requested = count
            found = (self._envs.observation_space, self._envs.action_space)
            trained = (self.policy.observation_space, self.policy.action_space)
            if found != trained:
                self.close()
                raise ConfigError(
                    f"the evaluation env's spaces are {found}, but the policy's are {trained}"
                )
        return self._envs

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None

    def play(
        self,
        episodes: int,
        seed: int,
        deterministic: bool,
        before_step: Callable[[], None] | None = None,
    ) -> Evaluation:
        """Play in rounds of one episode per env, so that short episodes are not over-counted."""
        envs = self.open(episodes)
        if self._before_use is not None:
            self._before_use()
        scores, result = Scorekeeper(np.zeros(envs.num_envs)), Evaluation()
        with isolated_randomness(seed):
            for first in range(0, episodes, envs.num_envs):
                self._play_round(
                    envs, episodes - first, seed + first, deterministic, scores, result, before_step
                )
        vars(result).update(vars(scores.take_episodes()))
        return result

    def _warn_of_unscored_targets(self, episodes: int) -> None:
        settings = self.config.env.tasks
        if not settings.embeddings or settings.variable_target:
            return
        # There is an env for every target, so the files need reading only if some envs sit out.
        if episodes < self.open(episodes).num_envs:
            targets = len(Tasks(self.config, evaluating=True).targets)
            if episodes < targets:
                warn(
                    f"Each episode has one of the {targets} targets, so with {episodes} episodes "
                    f"some are not scored. Ask for a multiple of {targets}."
                )

    def _play_round(
        self,
        envs: Backend,
        wanted: int,
        seed: int,
        deterministic: bool,
        scores: Scorekeeper,
        result: Evaluation,
        before_step: Callable[[], None] | None,
    ) -> None:
        """Play one episode in each of the first `wanted` envs, into `scores` and `result`."""
        settings, player = self.config.eval, self.policy.fork()
        assert settings.max_episode_steps is not None, "resolve_defaults sets the cap"
        random_actions = RandomActions(envs.action_space, seed)
        playing = np.arange(envs.num_envs) < wanted
        observations = to_numpy(envs.reset(seed))
        detector = StuckDetector(observations, self.config.env.stuck.patience)
        for count in range(1, settings.max_episode_steps + 1):
            if before_step is not None:
                before_step()
            steps, masks = np.full(envs.num_envs, count), None
            if envs.masks is not None:
                check_masks(envs, playing, steps, "evaluation")
                masks = to_numpy(envs.masks)
            actions = player.act_on_batch(observations, masks, deterministic)
            stuck = np.flatnonzero(detector.stuck & playing)
            result.stuck_steps += len(stuck)
            if settings.random_when_stuck and len(stuck):
                result.random_actions += len(stuck)
                actions[stuck] = random_actions(envs.num_envs, masks)[stuck]
            step = envs.step(actions).on_host()
            check_step(step, steps, "evaluation")
            report_restarts(envs, self.config)
            if step.crashed is not None:  # the new env's episode is scored instead
                player.reset(step.crashed)
            finished = scores.record(step, playing)
            playing = playing & ~finished
            if not playing.any():
                return
            observations = step.observations
            detector.update(observations, step.started)
        result.capped_episodes += int(playing.sum())
        scores.finish(playing, step)
