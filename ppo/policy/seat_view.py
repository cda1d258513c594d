"""What a policy in a game reads: an agent's own observation, its identity and the shared state."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array
from ppo.errors import ConfigError
from ppo.spaces.kinds import Space
from ppo.spaces.layout import Layout, array_name, is_below
from ppo.spaces.saving import space_from_data, space_to_data

OWN_KEY, IDENTITY_KEY, STATE_KEY = "observation", "agent_id", "shared_state"


@dataclass(frozen=True)
class SeatView:
    """Describes the observations of the policy `name`, which plays `agents`.

    With `knows_identity`, a vector gets a one-hot code of the agent at its end, and any other
    observation gets the part IDENTITY_KEY. With a `state_space` it gets the part STATE_KEY. An
    observation that gets a part, and is no Dict, becomes the part OWN_KEY.
    """

    name: str
    agents: tuple[str, ...]
    own_space: Space
    knows_identity: bool = False
    state_space: Space | None = None

    @cached_property
    def own_layout(self) -> Layout:
        return Layout(self.own_space)

    @cached_property
    def appends_identity(self) -> bool:
        is_vector = isinstance(self.own_space, spaces.Box) and len(self.own_space.shape) == 1
        return self.knows_identity and is_vector

    @cached_property
    def added_spaces(self) -> dict[str, Space]:
        """The parts that an observation gets, by their keys."""
        added: dict[str, Space] = {}
        if self.knows_identity and not self.appends_identity:
            added[IDENTITY_KEY] = spaces.Discrete(len(self.agents))
        if self.state_space is not None:
            added[STATE_KEY] = self.state_space
        return added

    @cached_property
    def layout(self) -> Layout:
        """The layout of the whole, which is the policy's observation space."""
        own: Any = self.own_space
        if self.appends_identity:
            low, high = (np.full(len(self.agents), bound, own.dtype) for bound in (0, 1))
            own = spaces.Box(np.append(own.low, low), np.append(own.high, high), dtype=own.dtype)
        if not self.added_spaces:
            return Layout(own)
        parts = dict(own.spaces) if isinstance(own, spaces.Dict) else {OWN_KEY: own}
        for key in parts.keys() & self.added_spaces.keys():
            message = f"the observation of {self.agents[0]!r} has the key {key!r}, which ppo adds"
            raise ConfigError(f"{message}. Give yours another name", "env.id")
        return Layout(spaces.Dict(list((parts | self.added_spaces).items())))

    @cached_property
    def names_in_whole(self) -> dict[str, str]:
        """The name that each part of the agent's own observation has in the whole."""
        is_wrapped = self.added_spaces and not isinstance(self.own_space, spaces.Dict)
        own_parts = self.own_layout.parts
        return {name: array_name(OWN_KEY, name) if is_wrapped else name for name in own_parts}

    def is_state(self, part: str) -> bool:
        """Whether a part of the whole belongs to the shared state."""
        return self.state_space is not None and is_below(part, STATE_KEY)

    def extend(self, own: Array, identities: Array, state: Array = None) -> Array:
        """Return whole observations from packed ones of the agents, as arrays or as tensors.

        `identities` holds each row's place in `agents`. Parts that `own` lacks are left out, and so
        is the state if it is None.
        """
        parts = {self.names_in_whole[name]: part for name, part in arrays.named(own).items()}
        if self.appends_identity:
            library = arrays.namespace(own)
            is_agent = identities[:, None] == library.arange(len(self.agents))
            code = library.where(is_agent, library.ones_like(own[:, :1]), 0)
            parts[self.names_in_whole[""]] = library.concatenate([own, code], 1)
        elif self.knows_identity:
            parts[IDENTITY_KEY] = identities
        if state is not None:
            parts |= {array_name(STATE_KEY, n): part for n, part in arrays.named(state).items()}
        return self.layout.pack({name: parts[name] for name in self.layout.parts if name in parts})

    def split(self, observation: Any) -> tuple[Any, Array]:
        """Return a user's own observation, and the packed state if it came in a dict with that."""
        has_state = isinstance(observation, Mapping) and STATE_KEY in observation
        if self.state_space is None or not has_state:
            return observation, None
        state, _ = Layout(self.state_space).batch(observation[STATE_KEY], STATE_KEY)
        own = {key: part for key, part in observation.items() if key != STATE_KEY}
        return (own if isinstance(self.own_space, spaces.Dict) else own.get(OWN_KEY)), state

    def to_data(self) -> dict[str, Any]:
        state = None if self.state_space is None else space_to_data(self.state_space)
        names = {"name": self.name, "agents": list(self.agents)}
        own = space_to_data(self.own_space)
        return names | {"own": own, "knows_identity": self.knows_identity, "state": state}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        own = space_from_data(data["own"])
        state = None if data["state"] is None else space_from_data(data["state"])
        return cls(data["name"], tuple(data["agents"]), own, data["knows_identity"], state)
