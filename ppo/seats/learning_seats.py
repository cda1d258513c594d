"""The seats of one policy in the training games: choosing their moves, and logging their turns."""

from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.envs.backend import Backend
from ppo.envs.games.lineup import MASK_SOURCES, STATUS, Column
from ppo.errors import PPOError
from ppo.rollout.buffer import Rollout
from ppo.rollout.step_check import require_finite
from ppo.seats.actor import SeatActor
from ppo.seats.joint import Flags, Outcome, Seats, StuckSeats, lineup_in
from ppo.seats.parties import Position, seat_of
from ppo.seats.writer import SeatWriter


class LearningSeats:
    """Takes one policy through each step of the games: `receive`, `decide`, and `record`."""

    def __init__(self, actor: SeatActor, envs: Backend) -> None:
        view = seat_of(actor.policy)
        self.name, self.actor = view.name, actor
        self.seats = Seats(lineup_in(envs), view, view.agents, envs.num_envs)
        self._envs, self._config = envs, actor.policy.config
        self._writer: SeatWriter | None = None
        self._acting = np.zeros(self.seats.count, bool)

    @property
    def writer(self) -> SeatWriter:
        """The log. It is allocated on first use, when the actor has had its first inputs."""
        if self._writer is None:
            steps, keys = self._config.ppo.rollout_steps, self._config.kept_info_keys
            self._writer = SeatWriter(steps, self.actor, self._envs, keys)
        return self._writer

    def begin(self, position: Position, learners: Flags) -> None:
        """Forget all earlier games, and receive the first position of the present ones."""
        own = self.seats.own_observations(position.joint)
        self.watch = StuckSeats(own, self._config.env.stuck.patience)
        self.receive(position, learners)
        self.writer.cut_off(np.ones(self.seats.count, bool))

    def receive(self, position: Position, learners: Flags) -> Flags:
        """Hand the actor what its seats see next, and return which of them have got stuck.

        `learners`, [env, agent], marks the agents that no snapshot plays.
        """
        seats, own = self.seats, self.seats.own_observations(position.joint)
        self._acting, fresh = seats.rows(position.acting & learners), seats.rows(position.fresh)
        masks = seats.masks(position.masks)
        if masks is not None and not self._config.env.is_masked:
            self._refuse_masks(position)
            masks = None
        self.actor.receive(seats.observations(position.joint, own), fresh, self._acting, masks)
        return self.watch.update(own, self._acting, fresh)

    def decide(self, slot: int, steps: Array, into: ArrayDict) -> None:
        """Open a turn for each seat that must act, and write its move into joint actions."""
        if not arrays.any_true(self._acting):
            return
        decision, steps = self.actor.act(), self.seats.per_seat(steps)
        rows = np.flatnonzero(self._acting)
        actions = arrays.to_numpy(decision.env_actions)
        if not arrays.is_finite(actions):
            quantities = {"state": decision.states, "action": decision.actions}
            require_finite(quantities, steps, "collection", self.seats.agents)
        self.writer.open_turns(slot, decision, self._acting, steps)
        self.seats.put_actions(actions[rows], rows, into)

    def record(self, outcome: Outcome, cut_off: Flags) -> None:
        """Add a step's rewards, and close the turns that it completes.

        The games that are `cut_off` have been abandoned, so that their open turns have no end.
        """
        seats, writer = self.seats, self.writer
        if arrays.any_true(cut_off):
            writer.cut_off(seats.per_seat(cut_off))
        writer.add_rewards(seats.rows(outcome.rewards))
        closing = seats.rows(outcome.acting | outcome.ended) & writer.is_open
        if not arrays.any_true(closing):
            return
        terminated, truncated = seats.rows(outcome.terminated), seats.rows(outcome.truncated)
        if arrays.any_true(ending := closing & (terminated | truncated)):
            last = seats.observations(outcome.joint, seats.own_observations(outcome.joint))
            writer.keep_last_observations(ending, last)
        info = {key: seats.rows(values) for key, values in outcome.info.items()}
        writer.close_turns(closing, terminated, truncated, info)

    def finish(self) -> Rollout:
        rollout = self.writer.finish()
        rollout.agents = self.seats.agents
        return rollout

    def state_dict(self) -> dict[str, Any]:
        watch = {"previous": self.watch.previous, "unchanged": self.watch.unchanged}
        return {"actor": self.actor.past(), "turns": self.writer.state_dict(), "watch": watch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved past, after `begin` on the restored games."""
        self.actor.load_past(state["actor"])
        self.writer.load_state_dict(state["turns"])
        vars(self.watch).update(state["watch"])

    def _refuse_masks(self, position: Position) -> None:
        """Raise if an agent has a mask, although its policy was built without any."""
        sources = self.seats.rows(position.joint[STATUS][..., Column.MASK_SOURCE])
        if sources.any():
            seat = int(sources.argmax())
            raise PPOError(
                f"{self.seats.describe(seat)} has an action mask, but the agents of its policy had "
                "none in the first games. Set env.action_mask="
                f"{MASK_SOURCES[int(sources[seat])]}, and give a mask on every turn."
            )
