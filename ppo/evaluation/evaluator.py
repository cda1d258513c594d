"""Scoring a policy, on envs of its own or on the training envs."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ppo.config.defaults.resolve import STEP_CAP
from ppo.config.keys import Config, EvalEnvConfig
from ppo.config.references import is_placeholder
from ppo.envs.backend import Backend
from ppo.envs.games.lineup import lineup_of
from ppo.envs.making.builder import EnvSource
from ppo.envs.making.registry import find_env
from ppo.envs.opening import open_envs
from ppo.envs.tasks.tasks import Tasks
from ppo.errors import ConfigError, blaming, warn
from ppo.evaluation.episode_cap import EpisodeCap
from ppo.evaluation.recorded_player import RecordedPlayer
from ppo.evaluation.recorder import Recorder
from ppo.evaluation.result import Evaluation
from ppo.evaluation.rounds import Play, Round
from ppo.policy.policy import Policy
from ppo.rollout.episodes import Scorekeeper
from ppo.spaces.comparison import space_difference
from ppo.system.own_randomness import OwnRandomness
from ppo.system.seeding import Stream, derive_seed, isolated_randomness
from ppo.system.waiting import Waits


class OutOfTime(Exception):
    """Ends an evaluation that has passed its deadline."""


def evaluation_config(config: Config, source: EnvSource | None = None) -> Config:
    """Return the config with `eval.env` laid over `env`. `source` stands in for both their ids."""
    own, env_id = config.eval.env, config.eval.env.id
    if own.written_key is None:
        return config
    wrappers = config.env.wrappers if own.wrappers is None else own.wrappers
    config = config.replace("env", kwargs=config.env.kwargs | own.kwargs, wrappers=wrappers)
    config = config.replace("eval", env=EvalEnvConfig())
    if env_id is None or source is not None:
        return config
    if is_placeholder(env_id):
        raise ConfigError(
            f"the evaluation env ({env_id}) was passed from Python and cannot be imported. Pass "
            "eval_env= again, name one with eval.env.id=ID or eval.env.id=module:function, or set "
            "eval.env.id=null to evaluate on the training env",
            "eval.env.id",
        )
    config = config.replace("env", id=env_id)
    with config.origin.locating(), blaming("eval.env.id"):
        find_env(config)
    return config


@contextmanager
def _blaming_own_settings(own: EvalEnvConfig) -> Iterator[None]:
    """Where a ConfigError is about a key of `env` that `eval.env` has replaced, name that one."""
    try:
        yield
    except ConfigError as error:
        section, key, name, *_ = [*(error.key or "").split("."), "", ""]
        is_own_argument = key == "kwargs" and (name in own.kwargs if name else own.kwargs)
        if section == "env" and (is_own_argument or (key == "wrappers" and own.wrappers)):
            error.key, error.place = f"eval.{error.key}", None
        raise


def first_evaluation_env(config: Config) -> int:
    """Return the lowest env number that no training env can hold while evaluation builds envs."""
    return config.env.num_envs if config.eval.source == "own" else 0


class Evaluator:
    """Scores a policy, on envs that stay open between evaluations until `close`.

    It touches neither the normaliser nor the global random state, so evaluating more or less often
    does not change what is learned, unless it plays the `borrowed` envs of the training.
    `source` stands in for the config's env. `before_use` is called whenever the envs are about to
    be reset, for the sake of whoever shares them. `first_env` is the number of its own first env,
    for `env.index_kwarg`.
    """

    def __init__(
        self,
        policy: Policy,
        config: Config,
        source: EnvSource | None = None,
        before_use: Callable[[], None] | None = None,
        *,
        borrowed: Backend | None = None,
        first_env: int | None = None,
        waits: Waits | None = None,
    ) -> None:
        self.policy = policy
        self.config = evaluation_config(config, source)
        self.source, self.borrowed = source, borrowed
        self.episode_cap = EpisodeCap()
        self._own_settings = config.eval.env
        self.first_env = first_evaluation_env(config) if first_env is None else first_env
        self._before_use, self._waits = before_use, waits or Waits()
        self._envs: Backend | None = None
        self._requested = 0
        # Plays the validations, if it can. A test is always eager, as `ppo evaluate` is.
        self.recorded_player: RecordedPlayer | None = None
        self.recorder: Recorder | None = None  # which keeps every episode that is played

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

    def cap(self, validating: bool = False) -> int:
        """Return the steps after which an episode of a test, or of a validation, is cut off."""
        settings = self.config.eval
        if settings.max_episode_steps is not None:
            return settings.max_episode_steps
        if self._own_settings.written_key:  # so training has shown nothing of its episodes
            return STEP_CAP
        steps = self.config.ppo.total_steps
        if validating:
            return self.episode_cap.steps(settings.episodes, min(settings.every, steps))
        return self.episode_cap.steps(self.test_episodes, steps)

    def validate(self, patience: float = math.inf) -> Evaluation:
        """Evaluate during training, on the same seeds each time so that scores compare.

        Raises OutOfTime if that takes more than `patience` seconds.
        """
        seed = derive_seed(self.config.run.seed, Stream.VALIDATION)
        episodes = self.config.eval.episodes
        self.open(episodes)
        deadline = time.monotonic() + patience

        def check_the_time() -> None:
            if time.monotonic() > deadline:
                raise OutOfTime

        # With a deadline, there is no time to build the recorded player.
        recorded = self.recorded_player if patience == math.inf else None
        return self.play(episodes, seed, True, check_the_time, self.cap(validating=True), recorded)

    def open(self, episodes: int) -> Backend:
        """Return envs for playing so many episodes, and open them unless they are open."""
        if self.borrowed is not None:
            return self.borrowed
        rounds = math.ceil(episodes / self.config.env.num_envs)
        count = math.ceil(episodes / rounds)  # the fewest envs that need no more rounds
        if self._envs is None or count != self._requested:
            self.close()
            if self._before_use is not None:  # opening a vector env resets it
                self._before_use()
            with (
                isolated_randomness(self.config.run.seed),
                _blaming_own_settings(self._own_settings),
                self._waits.on(lambda: "waiting for the evaluation envs to start"),
            ):
                self._envs = open_envs(
                    self.config, count, self.source, evaluating=True, first_env=self.first_env
                )
            self._requested = count
            try:
                self._check_envs(self._envs)
            except ConfigError:
                self.close()
                raise
        return self._envs

    def restore(self, training: Mapping[str, Any]) -> None:
        """Take what a checkpoint's `training` knows of the episodes, unless the env is another."""
        if self.config.env.identity == self.policy.config.env.identity:
            self.episode_cap = EpisodeCap(**training["episode_cap"])

    def stop_borrowing(self) -> None:
        """Build envs from now on, since the training envs have been closed."""
        self.borrowed = None

    def close(self) -> None:
        """Close the envs that it has opened itself."""
        if self._envs is not None:
            self._envs.close()
            self._envs = None

    def play(
        self,
        episodes: int,
        seed: int,
        deterministic: bool,
        before_step: Callable[[], None] | None = None,
        cap: int | None = None,
        recorded: RecordedPlayer | None = None,
    ) -> Evaluation:
        """Play in rounds of one episode per env, so that short episodes are not over-counted."""
        envs = self.open(episodes)
        if self._before_use is not None:
            self._before_use()
        randomness = OwnRandomness(derive_seed(seed, Stream.TRAINING), self.policy.network.device)
        scores, result = self._new_result(envs)
        cap = cap or self.cap()
        play = Play(
            episodes, deterministic, cap, before_step, randomness, scores, result, self.recorder
        )
        with isolated_randomness(seed), self._waits.on(play.describe):
            self._play_rounds(envs, play, seed, recorded)
        vars(result).update(vars(scores.take_episodes()))
        result.info = scores.take_info_means()
        return result

    def _check_envs(self, envs: Backend) -> None:
        """Raise ConfigError unless the policy can play in these envs."""
        if lineup_of(envs.action_space) is not None:
            raise ConfigError(
                "the evaluation env is a game, but the policy was trained for one agent"
            )
        if self.config.eval.has_opponent:
            raise ConfigError("needs a PettingZoo env, and this env has one agent", "eval.opponent")
        found = (envs.observation_space, envs.action_space)
        trained = (self.policy.observation_space, self.policy.action_space)
        if difference := space_difference(found, trained, self.policy.config.network):
            raise ConfigError(f"the evaluation env's {difference}")

    def _new_result(self, envs: Backend) -> tuple[Scorekeeper, Evaluation]:
        """Return an empty result, and what keeps the score for it."""
        keys, streams = self.config.kept_info_keys, self.config.critic_info_keys
        return Scorekeeper(envs.num_envs, keys, streams), Evaluation()

    def _play_rounds(
        self, envs: Backend, play: Play, seed: int, recorded: RecordedPlayer | None
    ) -> None:
        for first in range(0, play.episodes, envs.num_envs):
            player: Policy | RecordedPlayer = self.policy.fork()
            if recorded is not None and recorded.begin(envs.num_envs):
                player = recorded
            Round(envs, player, self.config, play, play.episodes - first).run(seed + first)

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
