"""The spaces and settings that a network is built from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ppo.config.keys import Config
from ppo.errors import ConfigError
from ppo.policy.seat_view import SeatView
from ppo.spaces.branches import Branch, find_branches
from ppo.spaces.images import ImageTransform
from ppo.spaces.kinds import Space, is_normalizable
from ppo.spaces.layout import Layout, is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.preprocessors import Stacking, build_parts


@dataclass(frozen=True)
class NetworkSpec:
    """Everything that a network is built from. A checkpoint holds it, so loading needs no env."""

    observation_space: Space  # of one env
    action_space: Space  # of one env
    config: Config  # with every key settled
    options: Any  # the agent's validated `Options`
    seat: SeatView | None = None  # in a game: whom it plays, and what its observations hold

    @cached_property
    def image_transform(self) -> ImageTransform:
        """The function that grays and resizes images as configured."""
        return ImageTransform(self.observation_space, self.config.env, self.config.network)

    @property
    def frame_space(self) -> Space:
        """The observation space after `env.grayscale` and `env.resize`."""
        return self.image_transform.space

    @cached_property
    def preprocessor(self) -> Stacking:
        """The preprocessor that stores frames compactly, and encodes them for the network."""
        layout, images = Layout(self.frame_space), self.image_transform.images
        return Stacking(layout, build_parts(layout, images, self.config.network))

    @cached_property
    def encoded_parts(self) -> dict[str, Branch]:
        """The parts that go to a module of `network.encoders`, each with its branch."""
        return find_branches(self.preprocessor.layout, self.config.network.encoders)

    @cached_property
    def normalized_parts(self) -> dict[str, tuple[int, ...]]:
        """The shape of each part of a frame that is normalised, by name.

        A part with an encoder is not. Each cell would get its own mean and scale, so an entity
        would change with its slot, a pixel with its place, and padding would no longer be 0.
        """
        if not self.config.ppo.normalize_observations:
            return {}
        layout, keys = self.preprocessor.layout, self.config.ppo.normalized_keys
        chosen = layout.parts if keys is None else layout.select(keys, "ppo.normalized_keys")
        return {
            name: space.shape or ()
            for name, space in layout.parts.items()
            if name in chosen and is_normalizable(space) and name not in self.encoded_parts
        }

    @cached_property
    def converted_parts(self) -> frozenset[str]:
        """The parts that `Policy.to_states` turns into new float32 tensors. Others pass as is."""
        parts = self.preprocessor.parts
        doubles = [name for name, part in parts.items() if part.dtype == torch.float64]
        return frozenset([*self.normalized_parts, *doubles])

    def parts_seen_by(self, role: str) -> list[str]:
        """Name the parts of an observation that the "policy" or the "value" function reads."""
        layout, network = self.preprocessor.layout, self.config.network
        if role == "value" and network.shared:
            keys, policy_parts = network.value_keys, self.parts_seen_by("policy")
            if keys is not None and layout.select(keys, "network.value_keys") != policy_parts:
                message = "differs from the policy's, which needs network.shared: false"
                raise ConfigError(message, "network.value_keys")
            return policy_parts
        if (keys := getattr(network, f"{role}_keys")) is not None:
            return layout.select(keys, f"network.{role}_keys")
        is_mask = self.config.env.action_mask == "observation"
        others = [name for name in layout.parts if not (is_mask and is_below(name, MASK_KEY))]
        return others or list(layout.parts)
