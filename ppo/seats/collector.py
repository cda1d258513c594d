"""Collecting a rollout for each policy, by playing them all in the training games."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from statistics import fmean
from typing import Any

import numpy as np
import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.agent_keys import AUTO
from ppo.config.keys import Config
from ppo.envs.backend import Backend
from ppo.envs.games.casting import find_teams
from ppo.errors import PPOError, warn
from ppo.rollout.actor import Actor
from ppo.rollout.base_collector import BaseCollector
from ppo.rollout.buffer import Rollout
from ppo.seats.actor import SeatActor
from ppo.seats.joint import Flags, blank_actions, lineup_in
from ppo.seats.learning_seats import LearningSeats
from ppo.seats.parties import seat_of
from ppo.seats.runner import GameRunner
from ppo.seats.scores import GameScores, group_means, warn_if_zero_sum
from ppo.seats.self_play import SelfPlay
from ppo.system.ranks import ONE_PROCESS
from ppo.system.seeding import Stream, derive_seed
from ppo.system.waiting import Waits

_GAMES_TO_JUDGE = 16  # that have paid a reward, before the run says that they are zero-sum


class GameCollector(BaseCollector):
    """Plays the games with an actor for each policy, and returns the first policy's rollout.

    The others wait in `rollouts` for their `FellowCollector`. Snapshots sample in `randomness`.
    """

    scores: GameScores
    _runner: GameRunner

    def __init__(
        self,
        envs: Backend,
        actors: Sequence[SeatActor],
        config: Config,
        randomness: AbstractContextManager[None],
        first: Array = None,
        waits: Waits | None = None,
    ) -> None:
        super().__init__(envs, actors[0].policy, config, first, ONE_PROCESS, waits)
        self.actor, self._randomness = actors[0], randomness
        self.rollouts: dict[str, Rollout] = {}
        self._groups = [LearningSeats(actor, envs) for actor in actors]
        self._runner, self._actions = GameRunner(envs, config), blank_actions(envs)
        lineup = lineup_in(envs)
        groups = {group.name: group.seats.agents for group in self._groups}
        teams = find_teams(lineup, config.env.agents)
        self.scores = GameScores(envs.num_envs, lineup, groups, teams, config)
        self.self_play: SelfPlay | None = None
        if (settings := config.env.agents.self_play) is not None:
            policies = [actor.policy for actor in actors]
            seed = derive_seed(config.run.seed, Stream.OPPONENTS)
            # It seats the snapshots by changing `scored`, whose agents are also those that learn.
            self.self_play = SelfPlay(settings, policies, lineup, teams, self.scores.scored, seed)
        self._unjudged: list[Array] | None = [] if config.eval.opponent == AUTO else None
        self._warned_of_stuck = False

    @torch.no_grad()
    def collect(self) -> Rollout:
        length = self.config.ppo.rollout_steps
        with ExitStack() as during:
            for group in self._groups:
                if group.actor.normalizer is not None:
                    during.enter_context(group.actor.normalizer.pooling(self._ranks))
            during.enter_context(self._reseeding.rollout())
            during.enter_context(self._waits.on(self._describe_progress))
            began = time.perf_counter()
            if self.self_play is not None:
                self.self_play.begin_rollout(length * self.envs.num_envs)
            self._get_ready(length)
            for t in range(length):
                self._steps_played = t
                self._play(slot=t + 1)
            self.rollouts = {group.name: group.finish() for group in self._groups}
            self._seconds += time.perf_counter() - began
        for rollout in self.rollouts.values():
            self._count_rewards(rollout)
        return self.rollouts.pop(self._groups[0].name)

    @torch.no_grad()
    def preview(self, steps: int) -> Array:
        self._get_ready(steps)
        for _ in range(steps):
            self._play(slot=0)
        return self.actor.peek()

    def steps_in(self, rollout: Rollout) -> int:
        return len(rollout.valid) * self.envs.num_envs

    def take_metrics(self) -> dict[str, float]:
        metrics, results = super().take_metrics(), self.scores.take_results()
        if len(self._groups) > 1:
            for name, returns in group_means(results).items():
                metrics[f"players/{name}/train/return"] = fmean(returns)
        if self.self_play is not None:
            metrics |= self.self_play.take_metrics()
        self._judge([result.returns for result in results if result.returns.any()])
        return metrics

    def _get_ready(self, steps: int) -> None:
        self.start_episodes()
        for group in self._groups:
            group.actor.prepare(steps)

    def _play(self, slot: int) -> None:
        """Take one step in every game."""
        runner, self_play = self._runner, self.self_play
        for group in self._groups:
            group.decide(slot, runner.env_steps + 1, self._actions)
        if self_play is not None:
            with self._randomness:
                self_play.act(runner.position, self._actions)
        stuck = self._games_to_truncate()
        outcome = runner.play(self._actions, stuck)
        step = outcome.step
        cut_off = step.truncated  # which a game never is by itself
        for group in self._groups:
            group.record(outcome, cut_off)
        known = len(self.scores.results)
        self.scores.record_outcome(outcome, runner.live)
        if self_play is not None and arrays.any_true(step.started):
            self_play.rate(self.scores.results[known:])
            self_play.seat(step.started)
        for group in self._groups:
            if arrays.any_true(got_stuck := group.receive(runner.position, self.scores.scored)):
                self._count_stuck(group, got_stuck)

    def _games_to_truncate(self) -> Flags:
        stuck = np.zeros(self.envs.num_envs, bool)
        if self.config.env.stuck.action == "truncate":
            for group in self._groups:
                stuck |= group.watch.stuck.reshape(len(stuck), -1).any(1)
        return stuck

    def _count_stuck(self, group: LearningSeats, got_stuck: Flags) -> None:
        self._runner.stuck_count += int(got_stuck.sum())
        if not self._warned_of_stuck and self.config.env.stuck.action != "truncate":
            self._warned_of_stuck = True
            seat = int(got_stuck.argmax())
            step = group.seats.per_seat(self._runner.env_steps)[seat]
            warn(
                f"The observation of {group.seats.describe(seat)} has not changed for "
                f"{group.watch.patience} of its turns, up to step {step} of that env. Further "
                "cases are only counted, in diagnostics/stuck. To end such games, set "
                "env.stuck.action=truncate; if standing still is normal here, raise "
                "env.stuck.patience."
            )

    def _judge(self, returns: list[Array]) -> None:
        """Look once, in games of training, for what the few games before it may not have shown."""
        if self._unjudged is not None:
            self._unjudged += returns
            if len(self._unjudged) >= _GAMES_TO_JUDGE:
                warn_if_zero_sum(self._unjudged, self.config)
                self._unjudged = None

    def _begin_episodes(self) -> None:
        if self.self_play is not None:
            self.self_play.seat(self._runner.live)
        for group in self._groups:
            group.begin(self._runner.position, self.scores.scored)

    def _save_past(self) -> dict[str, Any]:
        games = None if self.self_play is None else self.self_play.games_state()
        return {"seats": [group.state_dict() for group in self._groups], "self_play": games}

    def _restore_past(self, state: dict[str, Any]) -> None:
        if self.self_play is not None and state["self_play"] is not None:
            self.self_play.load_games(state["self_play"])
        for group, saved in zip(self._groups, state["seats"], strict=True):
            group.begin(self._runner.position, self.scores.scored)
            group.load_state_dict(saved)


class FellowCollector:
    """Hands a further policy the rollouts that a `GameCollector` has played for it."""

    def __init__(self, games: GameCollector, actor: Actor) -> None:
        self._games, self.actor, self._name = games, actor, seat_of(actor.policy).name

    def collect(self) -> Rollout:
        if self._name not in self._games.rollouts:
            raise PPOError(
                f"collect() was called twice for {self._name}. With several policies, the games "
                "are played once in each iteration."
            )
        return self._games.rollouts.pop(self._name)

    def steps_in(self, rollout: Rollout) -> int:
        return self._games.steps_in(rollout)
