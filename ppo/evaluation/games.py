"""Scoring the policies of a game: all playing together, or team by team against an opponent."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from ppo.config.agent_keys import RANDOM, SNAPSHOTS
from ppo.envs.backend import Backend
from ppo.envs.games.casting import Groups, find_teams
from ppo.envs.games.lineup import Lineup, lineup_of
from ppo.envs.infos import InfoReader
from ppo.errors import ConfigError, blaming
from ppo.evaluation.evaluator import Evaluator
from ppo.evaluation.game_result import GameEvaluation
from ppo.evaluation.recorded_player import RecordedPlayer
from ppo.evaluation.rounds import Play
from ppo.policy.loading import load_with_overrides
from ppo.policy.policy import Policy
from ppo.records.checkpoints import load_checkpoint
from ppo.rollout.step_check import report_restarts
from ppo.seats.joint import (
    Flags,
    Outcome,
    StuckSeats,
    acting_in,
    blank_actions,
    check_finite,
    lineup_in,
)
from ppo.seats.parties import Party, Position, assign_agents
from ppo.seats.scores import GameScores, group_means, warn_if_zero_sum
from ppo.seats.self_play import frozen_copies
from ppo.spaces.mask_format import RandomActions

Rival = list[Policy]  # the policies of another run, or of a snapshot


def evaluator_class(policy: Policy) -> type[Evaluator]:
    """Return the class that scores a policy."""
    return Evaluator if policy.seat is None else GameEvaluator


class GameEvaluator(Evaluator):
    """Scores all policies of a run in whole games.

    Against an opponent, the run plays each team in turn. Two trained sides sample their actions,
    since a game without chance would otherwise be the same every time.
    """

    _rivals: list[Rival] | None = None  # the trained opponents, once they are loaded

    def restore(self, training: Mapping[str, Any]) -> None:
        super().restore(training)
        if self.config.eval.opponent == SNAPSHOTS and training.get("self_play"):
            saved = [each for each in training["self_play"]["snapshots"] if each["in_pool"]]
            self._rivals = [frozen_copies(self.policy.all_policies, s["weights"]) for s in saved]

    def _check_envs(self, envs: Backend) -> None:
        if (lineup := lineup_of(envs.action_space)) is None:
            raise ConfigError(
                "the evaluation env has one agent, but the policy was trained in a game"
            )
        assign_agents(self.policy.all_policies, lineup)
        if self.config.eval.has_opponent:
            with blaming("eval.opponent"):
                if len(find_teams(lineup, self.config.env.agents)) < 2:
                    raise ConfigError("needs two teams or more, and the env has one")
                for rival in self._load_rivals():
                    assign_agents(rival, lineup)
            if self.config.env.action_mask == "none":
                self.config.origin.warn_once(
                    "env.action_mask is none, so the opponent's moves are not masked either, and "
                    "its illegal ones count in the results."
                )

    def _new_result(self, envs: Backend) -> tuple[GameScores, GameEvaluation]:
        if self.recorder is not None:
            raise ConfigError("--record needs an env with one agent")
        self._check_envs(envs)  # which may be borrowed
        lineup, settings = lineup_in(envs), self.config.eval
        groups = assign_agents(self.policy.all_policies, lineup)
        teams = find_teams(lineup, self.config.env.agents)
        result = GameEvaluation(opponent=settings.opponent if settings.has_opponent else None)
        return GameScores(envs.num_envs, lineup, groups, teams, self.config), result

    def _play_rounds(
        self, envs: Backend, play: Play, seed: int, recorded: RecordedPlayer | None
    ) -> None:
        scores, result = play.scores, play.result
        assert isinstance(scores, GameScores)
        assert isinstance(result, GameEvaluation)
        lineup, finished = lineup_in(envs), []
        teams = find_teams(lineup, self.config.env.agents) if result.opponent else {}
        names, rivals = list(teams), self._load_rivals() if teams else []
        for first in range(0, play.episodes, envs.num_envs):
            games = first + np.arange(envs.num_envs)
            match = _Round(envs, self, play, scores, wanted=play.episodes - first)
            if teams:
                match.seat(teams, games % len(teams), rivals, games // len(teams))
            match.run(seed + first)
            for game in scores.take_results():
                finished.append(game)
                if game.outcome is not None:
                    result.outcomes.append(game.outcome)
                    result.teams.append(names[games[game.env] % len(names)])
        warn_if_zero_sum([game.returns for game in finished], self.config)
        result.group_returns = {name: fmean(means) for name, means in group_means(finished).items()}

    def _load_rivals(self) -> list[Rival]:
        opponent = self.config.eval.opponent
        if self._rivals is not None:
            return self._rivals
        if opponent == SNAPSHOTS:
            raise ConfigError(
                "snapshots are in the `last` checkpoint of a run with env.agents.self_play. Only "
                "ppo evaluate plays against them, and without a video"
            )
        if opponent == RANDOM:
            return []
        policy, _ = load_with_overrides(load_checkpoint(opponent, "last")[1], [])
        if policy.seat is None:
            raise ConfigError(f"{opponent} was trained on an env with one agent")
        self._rivals = [policy.all_policies]
        return self._rivals


class _Round:
    """Plays one game in each of the first `wanted` envs, and adds them to `play`."""

    def __init__(
        self, envs: Backend, evaluator: Evaluator, play: Play, scores: GameScores, wanted: int
    ) -> None:
        self._envs, self._config, self._play, self._scores = envs, evaluator.config, play, scores
        self._lineup: Lineup = lineup_in(envs)
        self._playing = np.arange(envs.num_envs) < wanted
        self._party = Party(evaluator.policy.all_policies, self._lineup, envs.num_envs)
        self._rivals: list[tuple[Party, Flags]] = []  # each with its agents, [env, agent]

    def seat(self, teams: Groups, sides: Any, rivals: list[Rival], pairings: Any) -> None:
        """Give the run one team in each env, and the others to a rival, or else to chance."""
        members = self._lineup.membership(teams.values())
        self._scores.scored[:] = members[sides]
        for number, rival in enumerate(rivals):
            theirs = ~members[sides] & (pairings % len(rivals) == number)[:, None]
            self._rivals.append((Party(rival, self._lineup, self._envs.num_envs), theirs))

    def run(self, seed: int) -> None:
        envs, play, scores = self._envs, self._play, self._scores
        self._random_actions = RandomActions(envs.action_space, seed)
        keys = InfoReader(self._config).keys
        joint, fresh = envs.reset(seed), np.ones_like(scores.scored)
        patience = self._config.env.stuck.patience
        self._watches = [StuckSeats(s.own_observations(joint), patience) for s in self._party.seats]
        for count in range(1, play.cap + 1):
            play.step = count
            if play.before_step is not None:
                play.before_step()
            position = Position(joint, envs.masks, acting_in(joint), fresh)
            step = envs.step(self._choose(position))
            check_finite(
                step.next_observations, self._lineup, np.full(len(joint), count), "evaluation"
            )
            report_restarts(envs, self._config)
            finished = scores.record_outcome(Outcome(step, keys), self._playing)
            self._playing &= ~finished
            play.finished += int(finished.sum())
            if not self._playing.any():
                return
            joint, fresh = step.observations, position.fresh_after(step.started)
        play.result.capped_episodes += int(self._playing.sum())
        play.finished += int(self._playing.sum())
        scores.finish(self._playing, step)

    def _choose(self, position: Position) -> Any:
        """Return the joint actions. An agent that no policy plays moves at random."""
        envs, play = self._envs, self._play
        has_random_opponent = not self._rivals and not self._scores.scored.all()
        actions = blank_actions(envs)
        if has_random_opponent or self._config.eval.random_when_stuck:
            actions = self._random_actions(envs.num_envs, position.masks)
        ours = self._scores.scored.copy()
        stuck = self._stuck_agents(position)
        play.result.stuck_steps += int(stuck.any(1).sum())
        if self._config.eval.random_when_stuck:
            play.result.random_actions += int(stuck.any(1).sum())
            ours &= ~stuck
        with play.randomness:
            self._party.act(position, ours, play.deterministic and not self._rivals, actions)
            for party, theirs in self._rivals:
                party.act(position, theirs, False, actions)
        return actions

    def _stuck_agents(self, position: Position) -> Flags:
        """Return the scored agents that must act and are stuck, [env, agent]."""
        stuck = np.zeros_like(position.acting)
        for seats, watch in zip(self._party.seats, self._watches, strict=True):
            acting, fresh = seats.rows(position.acting), seats.rows(position.fresh)
            watch.update(seats.own_observations(position.joint), acting, fresh)
            stuck[:, self._lineup.columns(seats.agents)] = watch.stuck.reshape(len(stuck), -1)
        return stuck & position.acting & self._scores.scored & self._playing[:, None]
