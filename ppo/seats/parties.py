"""Playing some of a game's seats without learning: in an evaluation, or as an opponent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.envs.games.casting import Groups
from ppo.envs.games.lineup import Lineup
from ppo.errors import ConfigError
from ppo.policy.acting import Past, acting_step
from ppo.policy.policy import Policy, require_finite_in_acting
from ppo.policy.seat_view import SeatView
from ppo.seats.joint import Flags, Seats
from ppo.spaces.comparison import space_difference


class Position(NamedTuple):
    """Where all games stand before a step."""

    joint: ArrayDict  # the observations
    masks: Array  # of the joint actions; None if no action can be masked
    acting: Flags  # [env, agent]
    fresh: Flags  # [env, agent]: the agent has not yet acted in its game

    def fresh_after(self, started: Flags) -> Flags:
        """Return `fresh` for after this step, in which the envs that `started` began a game."""
        return (self.fresh & ~self.acting) | started[:, None]


def seat_of(policy: Policy) -> SeatView:
    """Return the view of a policy that is known to play in a game."""
    assert policy.seat is not None
    return policy.seat


def assign_agents(policies: Sequence[Policy], lineup: Lineup) -> Groups:
    """Return the agents that each trained policy plays in an env, or say why they do not fit.

    An agent that training did not have goes to the one policy that has its spaces.
    """
    casting: Groups = {seat_of(policy).name: () for policy in policies}
    for agent in lineup.agents:
        found = lineup.observation_spaces[agent], lineup.action_spaces[agent]
        own = [policy for policy in policies if agent in seat_of(policy).agents]
        if own and (difference := _difference(found, own[0])):
            raise ConfigError(f"for {agent!r}, the env's {difference}")
        fitting = own or [
            policy
            for policy in policies
            if not seat_of(policy).knows_identity and not _difference(found, policy)
        ]
        if len(fitting) != 1:
            trained = ", ".join(agent for policy in policies for agent in seat_of(policy).agents)
            raise ConfigError(f"the run has no policy for {agent!r}. It was trained for {trained}")
        casting[seat_of(fitting[0]).name] += (agent,)
    return {name: agents for name, agents in casting.items() if agents}


def _difference(found: tuple[Any, Any], policy: Policy) -> str | None:
    trained = seat_of(policy).own_space, policy.action_space
    return space_difference(found, trained, policy.config.network)


class Party:
    """Plays with the policies of one run. Each seat has stacked frames and a memory of its own."""

    def __init__(self, policies: Sequence[Policy], lineup: Lineup, num_envs: int) -> None:
        by_name = {seat_of(policy).name: policy for policy in policies}
        self.groups = assign_agents(policies, lineup)
        self._players = [
            _Player(by_name[name], Seats(lineup, seat_of(by_name[name]), agents, num_envs))
            for name, agents in self.groups.items()
        ]
        self.seats = [player.seats for player in self._players]

    def act(self, position: Position, ours: Flags, deterministic: bool, into: ArrayDict) -> None:
        """Write into joint actions the moves of those of `ours`, [env, agent], whose turn it is."""
        turn = position.acting & ours
        for player in self._players:
            if len(rows := np.flatnonzero(player.seats.rows(turn))):
                player.seats.put_actions(player.act(position, rows, deterministic), rows, into)

    def state_dict(self) -> list[list[Array]]:
        return [list(player.past) for player in self._players]

    def load_state_dict(self, state: list[list[Array]]) -> None:
        for player, past in zip(self._players, state, strict=True):
            player.past = Past(*past)


class _Player:
    """One policy of a party, with the past of its seats."""

    def __init__(self, policy: Policy, seats: Seats) -> None:
        self._policy, self.seats = policy, seats
        needed = policy.needed_parts
        self._reads_state = any(map(seats.view.is_state, needed))
        blank = arrays.named(policy.preprocessor.blank(seats.count))
        self.past = policy.blank_past(policy.layout.pack({name: blank[name] for name in needed}))

    @torch.no_grad()
    def act(self, position: Position, rows: Array, deterministic: bool) -> Array:
        """Return the env actions of the seats in `rows`, and advance their past."""
        policy, seats, (stack, memory) = self._policy, self.seats, self.past
        device, index = policy.network.device, torch.from_numpy(rows)
        own = seats.own_observations(position.joint)
        frames = policy.needed_frames(
            seats.observations(position.joint, own, self._reads_state)[rows]
        )
        masks = seats.masks(position.masks)
        distribution, _, _, past = acting_step(
            policy.network,
            lambda stacked: policy.to_states(stacked).to(device),
            frames,
            torch.from_numpy(seats.rows(position.fresh)[rows]),
            None if masks is None else arrays.to_device(masks[rows], device),
            Past(
                None if stack is None else stack[index], None if memory is None else memory[index]
            ),
            padding=policy.padding_for(frames),
        )
        if stack is not None:
            stack[index] = past.stack
        if memory is not None and past.memory is not None:
            memory[index, : past.memory.shape[1]] = past.memory  # without the critic's part
        actions = distribution.mode if deterministic else distribution.sample()
        require_finite_in_acting("log-probability", distribution.log_prob(actions))
        return arrays.to_numpy(policy.decode(actions))
