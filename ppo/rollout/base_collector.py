"""What every collector does around its rollouts: starting, saving and restoring the episodes."""

import copy
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.diagnostics.reseeding import ReseedingWatch
from ppo.envs.backend import Backend, NotRestorable
from ppo.policy.policy import Policy
from ppo.rollout.actor import Actor
from ppo.rollout.advantages import transitions_only
from ppo.rollout.buffer import Rollout
from ppo.rollout.episodes import Episodes, Scorekeeper
from ppo.rollout.runner import EnvRunner
from ppo.system.ranks import Ranks
from ppo.system.seeding import Stream, derive_seed
from ppo.system.waiting import Waits


class RolloutSource(Protocol):
    """What gives one policy its rollouts. The members are those of `BaseCollector`."""

    actor: Actor

    def collect(self) -> Rollout: ...
    def steps_in(self, rollout: Rollout) -> int: ...


class BaseCollector(ABC):
    """Looks after the episodes of the training envs, which carry on from rollout to rollout.

    A subclass sets `actor`, `scores` and `_runner`, and plays. `first` holds the envs' observations
    if they have just been reset for this run.
    """

    actor: Actor
    scores: Scorekeeper
    _runner: EnvRunner

    def __init__(
        self,
        envs: Backend,
        policy: Policy,
        config: Config,
        first: Array,
        ranks: Ranks,
        waits: Waits | None,
    ) -> None:
        self.envs, self.policy, self.config, self._ranks = envs, policy, config, ranks
        self._waits = waits or Waits()
        self._seed = first_seed(config, envs, ranks.rank)  # of the next reset of all envs
        self._first, self._playing = first, False
        self._restarts_logged = 0
        self._reseeding = ReseedingWatch()
        self._last_own_state: dict[str, Any] | None = None  # what the envs' `state_dict`s gave
        self._seconds = 0.0
        self._steps_played = 0  # in each env, of the rollout under way
        self._reward_sum, self._transitions = 0.0, 0  # since the metrics were last taken
        self.longest_episode = 0  # of those that the latest metrics cover

    @abstractmethod
    def collect(self) -> Rollout:
        """Play `ppo.rollout_steps` in every env. The result may reuse the last one's memory."""

    @abstractmethod
    def preview(self, steps: int) -> Array:
        """Play some steps without keeping them, and return the states after them."""

    @abstractmethod
    def steps_in(self, rollout: Rollout) -> int:
        """Return the number of env steps that a rollout of `collect` has taken."""

    @abstractmethod
    def _begin_episodes(self) -> None:
        """Get ready to act on the runner's observations, which are each episode's first."""

    @abstractmethod
    def _save_past(self) -> dict[str, Any]:
        """Return what acting remembers of the episodes under way."""

    @abstractmethod
    def _restore_past(self, state: dict[str, Any]) -> None:
        """Get ready to act on the runner's restored observations, with what `_save_past` gave."""

    def interrupt(self, seeds_skipped: int = 0) -> None:
        """Give up the episodes under way, because the envs are no longer in them."""
        self._seed = (self._seed + seeds_skipped) % 2**30
        self._first, self._playing = None, False

    def forget_first_reset(self) -> None:
        """Reset the envs again before the first step, because they have been changed since."""
        self._first = None

    def start_episodes(self) -> None:
        """Start an episode in every env, unless some are under way."""
        if self._playing:
            return
        observations = self._first
        if observations is None:
            with self._waits.on(lambda: "waiting for the envs to reset"):
                observations = self.envs.reset(self._seed)
        self.envs.begin_training(self._seed, mid_run=arrays.any_true(self._runner.env_steps > 0))
        self._seed += self.envs.num_envs * self._ranks.size
        self._runner.begin(observations)
        self._first, self._playing = None, True
        self._begin_episodes()
        self.scores.abandon(arrays.to_numpy(self._runner.live))

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Put the envs back after a block that borrows them, as far as a resume could."""
        state = copy.deepcopy(self.state_dict(episodes=True))
        yield
        if not self._playing:
            try:
                self.load_state_dict(state)
            except NotRestorable:
                self.interrupt()

    def take_metrics(self) -> dict[str, float]:
        """Return the metrics of what happened in the envs of all ranks since the last call."""
        runner = self._runner
        new_restarts = self.envs.restarts - self._restarts_logged
        local = self.scores.take_episodes(), self.scores.take_info(), runner.stuck_count
        gathered = self._ranks.gather((*local, new_restarts, self._reward_sum, self._transitions))
        episodes, infos, stuck, restarts, rewards, transitions = zip(*gathered, strict=True)
        finished = Episodes.joined(episodes)
        self.longest_episode = max(finished.lengths, default=0)
        metrics = finished.metrics("train", self.config.env.score_range)
        metrics["train/episodes"] = len(finished.lengths)
        if sum(transitions):
            metrics["train/reward_per_step"] = sum(rewards) / sum(transitions)
        for key in dict.fromkeys(key for info in infos for key in info):
            metrics[key] = statistics.fmean(info[key] for info in infos if key in info)
        metrics |= {
            "diagnostics/stuck": sum(stuck),
            "speed/env_seconds": runner.env_seconds,
            "speed/acting_seconds": self._seconds - runner.env_seconds,
        }
        if self.config.env.max_restarts:
            metrics["diagnostics/restarts"] = sum(restarts)
        runner.stuck_count, self._restarts_logged = 0, self.envs.restarts
        self._seconds = runner.env_seconds = self._reward_sum = 0.0
        self._transitions = 0
        return metrics

    def state_dict(self, episodes: bool) -> dict[str, Any]:
        """Return the seed, counters and scores, and with `episodes` the episodes under way.

        Episodes can be saved only between two rollouts.
        """
        state = {
            "seed": self._seed,
            "env_steps": self._runner.env_steps,
            "scores": self.scores.state_dict(),
        }
        try:
            if episodes and self._playing:
                state |= self._runner.save_episodes() | self._save_past()
                self._remember_own_state(state["envs"])
                return state
        except NotRestorable as error:
            state["lost"] = str(error)
        # Envs that have failed cannot be asked, so keep what they gave last time.
        return state | {"earlier": self._last_own_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state_dict`, or raise NotRestorable if its episodes cannot be continued.

        The envs are then in no particular state, so the caller must `interrupt`.
        """
        runner = self._runner
        if self._seed != state["seed"]:
            self._first, self._seed = None, state["seed"]
        runner.env_steps = arrays.convert(state["env_steps"], runner.env_steps, int)
        self.scores.load_state_dict(state["scores"])
        if state.get("earlier") is not None:
            self._last_own_state = state["earlier"]
            self.interrupt()
            with suppress(NotRestorable):
                self.envs.load_state_dict(state["earlier"])
        if "lost" in state:
            raise NotRestorable(state["lost"])
        if "envs" in state:
            self._remember_own_state(state["envs"])
            runner.restore_episodes(state)
            self._first, self._playing = None, True
            self._restore_past(state)

    def _remember_own_state(self, envs: dict[str, Any]) -> None:
        if any("own" in entry for entry in envs.get("episodes", [])):
            self._last_own_state = envs

    def _count_rewards(self, rollout: Rollout) -> None:
        rewards = transitions_only(rollout.rewards, rollout.valid)
        self._reward_sum += float(rewards.sum(dtype=torch.float64))
        self._transitions += len(rewards)

    def _describe_progress(self) -> str:
        played = self._steps_played * self.config.env.num_envs
        return f"collecting a rollout: {played:,} of {self.config.rollout_size:,} env steps"


def first_seed(config: Config, envs: Backend, rank: int) -> int:
    """Return the seed of a rank's first env, so that all envs are seeded as in one process."""
    return derive_seed(config.run.seed, Stream.ENVS) + rank * envs.num_envs
