"""The agents of a game, and the joint spaces in which a backend carries them all at once.

A game is one copy of a PettingZoo env. Its joint action is a dict of each agent's action. Its joint
observation holds each agent's latest observation, and a table of what the last step did to each.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ppo.spaces.kinds import Space
from ppo.spaces.layout import Layout
from ppo.spaces.mask_format import MASK_KEY, MaskFormat

# The keys of a joint observation, besides MASK_KEY.
OBSERVATIONS, STATUS, INFO, STATE = "observations", "status", "info", "state"
MASK_SOURCES = ("none", "info", "observation", "method")


class Column(IntEnum):
    """The columns of a joint observation's status, which has a row for each agent."""

    ACTING = 0  # 1 if the next step needs the agent's action
    REWARD = 1  # of the last step
    TERMINATED = 2  # 1 on the one step in which the agent's episode ends
    TRUNCATED = 3
    MASK_SOURCE = 4  # an index into MASK_SOURCES, if the agent is acting


@dataclass(frozen=True)
class Lineup:
    """The possible agents of a game, in the env's order, and their spaces by name."""

    agents: tuple[str, ...]
    observation_spaces: dict[str, Space]
    action_spaces: dict[str, Space]
    takes_turns: bool
    state_space: Space | None = None  # of `env.state()`, if that is read

    @cached_property
    def mask_places(self) -> dict[str, slice]:
        """Where each agent's mask lies in the mask of the joint action, whose keys are sorted."""
        places, start = {}, 0
        for agent in sorted(self.agents):
            places[agent] = slice(start, start + MaskFormat(self.action_spaces[agent]).size)
            start = places[agent].stop
        return places

    @cached_property
    def mask_size(self) -> int:
        return max(int(place.stop) for place in self.mask_places.values())

    def columns(self, agents: tuple[str, ...]) -> list[int]:
        """Return the places of some agents in an array of [env, agent]."""
        return [self.agents.index(agent) for agent in agents]

    def membership(self, groups: Iterable[tuple[str, ...]]) -> NDArray[np.bool_]:
        """Return which agents belong to each of some groups or teams, [group, agent]."""
        return np.array([np.isin(self.agents, members) for members in groups])

    def joint_observation_space(self, info_keys: int) -> Space:
        """Return the space of what a game shows. INFO holds values, and whether each was given."""
        count = len(self.agents)
        parts: dict[str, Space] = {
            OBSERVATIONS: spaces.Dict(list(self.observation_spaces.items())),
            STATUS: spaces.Box(-np.inf, np.inf, (count, len(Column)), np.float64),
            INFO: spaces.Box(-np.inf, np.inf, (2, count, info_keys), np.float64),
        }
        if self.mask_size:
            parts[MASK_KEY] = spaces.MultiBinary(self.mask_size)
        if self.state_space is not None:
            parts[STATE] = self.state_space
        return spaces.Dict(parts)


class JointActions(spaces.Dict):
    """The action space of a game. It brings the `lineup` along, also out of a worker."""

    def __init__(self, lineup: Lineup) -> None:
        super().__init__(list(lineup.action_spaces.items()))
        self.lineup = lineup


def lineup_of(action_space: Space) -> Lineup | None:
    """Return the agents of the envs that have this action space; None for single-agent envs."""
    return action_space.lineup if isinstance(action_space, JointActions) else None


def blank_member(space: Space) -> object:
    """Return a member of a space that stands in for an absent agent's: zeros, or first values."""
    layout, parts = Layout(space), {}
    for name, part in layout.parts.items():
        blank: object = ""
        if np.dtype(part.dtype).kind != "U":
            blank = np.full(part.shape or (), getattr(part, "start", 0), part.dtype)
        parts[name] = blank
    return layout.join(parts)
