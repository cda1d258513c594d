"""The branches of an observation that `network.encoders` names, and what their encoders get."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from ppo.errors import ConfigError, did_you_mean
from ppo.spaces.kinds import Space
from ppo.spaces.layout import Layout
from ppo.spaces.part_preprocessors import Choices, Numbers, Part, Tokens

WHOLE = "observation"  # the name of the whole observation, unless one of its keys has taken it


@dataclass(frozen=True)
class Branch:
    """One part of an observation, or a Dict or Tuple in it with all of its parts."""

    name: str  # as `network.encoders` writes it
    layout: Layout  # of the branch alone
    names: dict[str, str]  # each part's name in `layout`, by its name in the observation

    @property
    def config_key(self) -> str:
        return f"network.encoders.{self.name}"

    def input_space(self, parts: Mapping[str, Part]) -> Space:
        """Return the space that describes one frame of `inputs`."""
        converted = {inner: _input_space(parts[name]) for name, inner in self.names.items()}
        return self.layout.join_spaces(converted)

    def inputs(self, parts: Mapping[str, Part], stored: Mapping[str, torch.Tensor]) -> Any:
        """Convert stored parts to what the encoder gets: tensors, nested as the branch is.

        They are new and contiguous, so an encoder may change them in place, or call `view`.
        """
        converted = {inner: _input(parts[name], stored[name]) for name, inner in self.names.items()}
        return self.layout.join(converted)


def find_branches(layout: Layout, names: Iterable[str]) -> dict[str, Branch]:
    """Return the branch that each part belongs to, for the parts at or below `names`."""
    known = {name: (f"{name}.", space) for name, space in layout.below_root().items()}
    known.setdefault(WHOLE, ("", layout.space))
    found: dict[str, Branch] = {}
    for name in sorted(names):
        if name not in known:
            hint = did_you_mean(name, known) or f" The names are {', '.join(known)}"
            message = f"the observation has no part {name!r}.{hint}"
            raise ConfigError(message, f"network.encoders.{name}")
        prefix, space = known[name]
        inner = Layout(space)
        inner_names = {prefix + part if part else prefix[:-1]: part for part in inner.parts}
        branch = Branch(name, inner, inner_names)
        for part in branch.names:
            if part in found:
                message = f"{part!r} already goes to the encoder of {found[part].name!r}"
                raise ConfigError(f"{message}. Remove one of the two", branch.config_key)
            found[part] = branch
    return found


def _input_space(part: Part) -> Space:
    space = part.layout.space
    if isinstance(part, Tokens):
        return spaces.MultiDiscrete(np.full(part.size, len(part.vocabulary)))
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec)
    return space if isinstance(space, spaces.MultiBinary) else part.observation_space


def _input(part: Part, stored: torch.Tensor) -> torch.Tensor:
    if isinstance(part, Choices):
        return part.indices(stored)
    encoded: torch.Tensor = part.encode(stored)
    if isinstance(part, Numbers | Tokens):  # which pass on the rollout's own tensor
        return encoded.clone(memory_format=torch.contiguous_format)
    return encoded.contiguous()
