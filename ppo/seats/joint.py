"""Reading a batch of joint observations, by agent and by seat."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.envs.backend import Backend, Step
from ppo.envs.games.lineup import (
    INFO,
    OBSERVATIONS,
    STATE,
    STATUS,
    Column,
    Lineup,
    lineup_of,
)
from ppo.policy.seat_view import SeatView
from ppo.rollout.step_check import require_finite
from ppo.spaces.layout import Layout, array_name

Flags = NDArray[np.bool_]


def lineup_in(envs: Backend) -> Lineup:
    """Return the agents of envs that are known to be games."""
    lineup = lineup_of(envs.action_space)
    assert lineup is not None
    return lineup


def acting_in(joint: ArrayDict) -> Flags:
    """Return which agents must act on a joint observation, [env, agent]."""
    acting: Flags = joint[STATUS][..., Column.ACTING] > 0
    return acting


def blank_actions(envs: Backend) -> ArrayDict:
    """Return a joint action for each env, to be filled in for the agents that act."""
    parts = envs.action_layout.parts.items()
    shapes = {name: (envs.num_envs, *(space.shape or ())) for name, space in parts}
    return ArrayDict({name: np.zeros(shapes[name], space.dtype) for name, space in parts})


class Outcome:
    """What one step of the games has done to each agent. Arrays are [env, agent].

    `info_keys` are those of the run's `InfoReader`. A game that has crashed has done nothing.
    """

    def __init__(self, step: Step, info_keys: Sequence[str]) -> None:
        self.step, self.joint = step, step.next_observations
        status, (values, is_given) = self.joint[STATUS], self.joint[INFO].swapaxes(0, 1)
        if step.crashed is not None:
            status = np.where(step.crashed[:, None, None], 0, status)
            is_given = np.where(step.crashed[:, None, None], 0, is_given)
        flags = status > 0
        self.rewards = status[..., Column.REWARD]
        self.acting: Flags = flags[..., Column.ACTING]
        self.terminated: Flags = flags[..., Column.TERMINATED]
        self.truncated: Flags = flags[..., Column.TRUNCATED]
        self.ended = self.terminated | self.truncated
        self.info: dict[str, Array] = {}  # NaN where an agent's info had no such key
        if is_given.any():
            for column in np.flatnonzero(is_given.any((0, 1))).tolist():
                given = is_given[..., column] > 0
                self.info[info_keys[column]] = np.where(given, values[..., column], np.nan)


def check_finite(joint: ArrayDict, lineup: Lineup, steps: Array, during: str) -> None:
    """Raise NonFiniteError, which names the agent, for a bad observation, reward or state."""
    if all(arrays.is_finite(part) for name, part in joint.items() if name != INFO):
        return
    for column, agent in enumerate(lineup.agents):
        quantities = {
            "observation": _part_of(
                joint, f"{OBSERVATIONS}.{agent}", lineup.observation_spaces[agent]
            ),
            "reward": joint[STATUS][:, column, Column.REWARD],
        }
        require_finite(quantities, steps, during, [agent])
    if lineup.state_space is not None:
        require_finite({"state": _part_of(joint, STATE, lineup.state_space)}, steps, during)


def _part_of(joint: ArrayDict, key: str, space: Array) -> Array:
    layout = Layout(space)
    return layout.pack({name: joint[array_name(key, name)] for name in layout.parts})


class Seats:
    """The seats of one policy: turns arrays of [env, agent] and joint batches into rows, and back.

    Row i is agents[i % len(agents)] in env i // len(agents).
    """

    def __init__(
        self, lineup: Lineup, view: SeatView, agents: tuple[str, ...], num_envs: int
    ) -> None:
        self.view, self.agents, self.count = view, agents, num_envs * len(agents)
        self._columns = lineup.columns(agents)
        known = [view.agents.index(agent) if view.knows_identity else 0 for agent in agents]
        self._identities = np.tile(known, num_envs)
        self._mask_columns = np.r_[tuple(lineup.mask_places[agent] for agent in agents)]
        self._own_names = {
            name: [array_name(f"{OBSERVATIONS}.{agent}", name) for agent in agents]
            for name in view.own_layout.parts
        }
        # Each part of the shared state, and its name in a joint observation.
        self._state_names: dict[str, str] = {}
        if view.state_space is not None:
            self._state_layout = Layout(view.state_space)
            source = OBSERVATIONS if lineup.state_space is None else STATE
            self._state_names = {n: array_name(source, n) for n in self._state_layout.parts}

    def rows(self, table: Array) -> Array:
        """Turn [env, agent] into [seat]."""
        return table[:, self._columns].ravel()

    def per_seat(self, per_env: Array) -> Array:
        """Turn [env, ...] into [seat, ...]."""
        return np.repeat(per_env, len(self.agents), axis=0)

    def describe(self, seat: int) -> str:
        env, place = divmod(seat, len(self.agents))
        return f"{self.agents[place]} in env {env}"

    def own_observations(self, joint: ArrayDict) -> Array:
        """Return what each seat's agent last observed."""
        parts = {}
        for name, sources in self._own_names.items():
            by_env = np.stack([joint[source] for source in sources], 1)
            parts[name] = by_env.reshape(self.count, *by_env.shape[2:])
        return self.view.own_layout.pack(parts)

    def observations(self, joint: ArrayDict, own: Array, with_state: bool = True) -> Array:
        """Return the policy's observations, which extend those of `own_observations`."""
        state = None
        if with_state and self._state_names:
            parts = {
                name: self.per_seat(joint[source]) for name, source in self._state_names.items()
            }
            state = self._state_layout.pack(parts)
        return self.view.extend(own, self._identities, state)

    def masks(self, joint_masks: Array) -> Array:
        """Return [seat, entry] bools, which allow everything where it is not the seat's turn."""
        if not len(self._mask_columns):
            return None
        return joint_masks[:, self._mask_columns].reshape(self.count, -1)

    def put_actions(self, actions: Array, seats: NDArray[np.intp], into: ArrayDict) -> None:
        """Write the env actions of some seats, a row for each, into joint actions."""
        envs, places = np.divmod(seats, len(self.agents))
        for place, agent in enumerate(self.agents):
            is_agent = places == place
            for name, part in arrays.named(actions).items():
                into[array_name(agent, name)][envs[is_agent]] = part[is_agent]


class StuckSeats:
    """Counts, for each seat, the turns since its own observation last changed."""

    def __init__(self, own: Array, patience: int) -> None:
        self.patience = patience
        self.previous, self.unchanged = arrays.copy(own), np.zeros(len(own), np.int64)

    @property
    def stuck(self) -> Flags:
        return self.unchanged >= self.patience

    def update(self, own: Array, acting: Flags, fresh: Flags) -> Flags:
        """Take the observations of the seats that are `acting`, and return which have got stuck.

        `fresh` marks the seats that have not yet acted in their game.
        """
        same, before = acting & ~fresh, arrays.named(self.previous)
        for name, part in arrays.named(own).items():
            same &= (before[name] == part).reshape(len(same), -1).all(1)
        self.previous[acting] = own[acting]
        self.unchanged[(acting | fresh) & ~same] = 0
        self.unchanged += same
        became_stuck: Flags = same & (self.unchanged == self.patience)
        return became_stuck
