"""Training against frozen snapshots of the policy, and rating it by those games."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from ppo.arrays import ArrayDict
from ppo.config.agent_keys import SelfPlayConfig
from ppo.envs.games.casting import Groups
from ppo.envs.games.lineup import Lineup
from ppo.policy.policy import Policy
from ppo.seats.joint import Flags
from ppo.seats.parties import Party, Position
from ppo.seats.scores import LOSS, WIN, GameResult
from ppo.system.seeding import isolated_randomness

_CURRENT = -1  # in place of a snapshot's step: the current policy plays all sides
_ELO_SCALE = 400  # a lead of so many points means odds of ten to one
_ELO_STEP = 4  # the most points that one game moves the rating by


@dataclass
class Snapshot:
    """The run's policies as they were at some step, and their rating at that time."""

    policies: list[Policy]
    rating: float


def frozen_copies(policies: Sequence[Policy], weights: Sequence[dict[str, Any]]) -> list[Policy]:
    """Return new policies on the CPU, like `policies` but with these state dicts."""
    copies = []
    for policy, state in zip(policies, weights, strict=True):
        with isolated_randomness(0):
            copies.append(Policy(type(policy.network)(policy.network.spec)))
        copies[-1].load_state_dict(state)
    return copies


class SelfPlay:
    """Keeps the pool of snapshots, and seats them in the training games.

    As a game begins, either the current policy gets all teams, or it gets one at random and a
    snapshot the others. All games that begin in one rollout get the same snapshot, so that a step
    needs few passes through a network. `learners`, [env, agent], is kept up to date in place.
    """

    def __init__(
        self,
        settings: SelfPlayConfig,
        policies: Sequence[Policy],
        lineup: Lineup,
        teams: Groups,
        learners: Flags,
        seed: int,
    ) -> None:
        self._settings, self._policies, self._lineup = settings, policies, lineup
        self._teams = lineup.membership(teams.values())
        self._learners, self._random = learners, np.random.default_rng(seed)
        self._snapshots: dict[int, Snapshot] = {}  # by step: the pool, and older ones still in play
        self._parties: dict[int, Party] = {}  # of the snapshots in play
        self._steps, self._rating, self._next_rival = 0, 0.0, _CURRENT
        self._rivals = np.full(len(learners), _CURRENT)  # [env]
        self._outcomes: list[int] = []  # since the metrics were last taken

    @property
    def _pool(self) -> list[int]:
        return list(self._snapshots)[-self._settings.snapshots :]

    def begin_rollout(self, steps: int) -> None:
        """Take a snapshot if one is due, and choose the rival for a rollout of so many steps."""
        every = self._settings.every
        if not self._snapshots or self._steps // every > max(self._snapshots) // every:
            weights = [policy.state_dict() for policy in self._policies]
            copies = frozen_copies(self._policies, weights)
            self._snapshots[self._steps] = Snapshot(copies, self._rating)
        in_play = set(self._rivals.tolist())
        kept = in_play.union(self._pool)
        self._snapshots = {step: each for step, each in self._snapshots.items() if step in kept}
        self._parties = {step: party for step, party in self._parties.items() if step in in_play}
        self._next_rival = int(self._random.choice(self._pool))
        self._steps += steps

    def seat(self, envs: Flags) -> None:
        """Choose who plays the games that begin in `envs`."""
        for env in np.flatnonzero(envs).tolist():
            if self._next_rival == _CURRENT or self._random.random() < self._settings.latest_share:
                self._rivals[env], self._learners[env] = _CURRENT, True
            else:
                team = self._random.integers(len(self._teams))
                self._rivals[env], self._learners[env] = self._next_rival, self._teams[team]

    def act(self, position: Position, into: ArrayDict) -> None:
        """Write the snapshots' moves into joint actions."""
        has_turn = (position.acting & ~self._learners).any(1)
        for step in sorted(set(self._rivals[has_turn].tolist())):
            theirs = ~self._learners & (self._rivals == step)[:, None]
            self._party(step).act(position, theirs, False, into)

    def rate(self, results: Sequence[GameResult]) -> None:
        """Move the Elo rating by games that have just ended, before their envs are seated anew."""
        for result in results:
            if result.outcome is not None:
                lead = self._rating - self._snapshots[self._rivals[result.env]].rating
                expected = 1 / (1 + 10 ** (-lead / _ELO_SCALE))
                self._rating += _ELO_STEP * ((result.outcome + 1) / 2 - expected)
                self._outcomes.append(result.outcome)

    def take_metrics(self) -> dict[str, float]:
        metrics = {"self_play/rating": self._rating, "self_play/snapshots": len(self._pool)}
        outcomes, self._outcomes = self._outcomes, []
        if outcomes:
            for name, kind in ("win_rate", WIN), ("loss_rate", LOSS):
                metrics[f"self_play/{name}"] = fmean(outcome == kind for outcome in outcomes)
        return metrics

    def pool_state(self) -> dict[str, Any]:
        """Return what outlasts the games under way."""
        snapshots = [
            {
                "step": step,
                "rating": each.rating,
                "in_pool": step in self._pool,
                "weights": [p.state_dict() for p in each.policies],
            }
            for step, each in self._snapshots.items()
        ]
        counters = {"steps": self._steps, "rating": self._rating, "next_rival": self._next_rival}
        return counters | {"snapshots": snapshots, "random": self._random.bit_generator.state}

    def load_pool(self, state: dict[str, Any]) -> None:
        self._steps, self._rating = state["steps"], state["rating"]
        self._next_rival, self._random.bit_generator.state = state["next_rival"], state["random"]
        self._snapshots = {
            saved["step"]: Snapshot(
                frozen_copies(self._policies, saved["weights"]), saved["rating"]
            )
            for saved in state["snapshots"]
        }

    def games_state(self) -> dict[str, Any]:
        """Return who plays the games under way, and what the snapshots remember of them."""
        pasts = {step: party.state_dict() for step, party in self._parties.items()}
        return {"rivals": self._rivals, "learners": self._learners, "pasts": pasts}

    def load_games(self, state: dict[str, Any]) -> None:
        self._rivals[:], self._learners[:] = state["rivals"], state["learners"]
        for step, past in state["pasts"].items():
            self._party(step).load_state_dict(past)

    def _party(self, step: int) -> Party:
        if step not in self._parties:
            policies = self._snapshots[step].policies
            self._parties[step] = Party(policies, self._lineup, len(self._rivals))
        return self._parties[step]
