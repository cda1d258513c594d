"""What a network is built from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ppo.config.keys import Config
from ppo.errors import ConfigError
from ppo.spaces.images import ImageTransform
from ppo.spaces.kinds import Space
from ppo.spaces.layout import is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.preprocessors import Stacking, get_preprocessor


@dataclass(frozen=True)
class NetworkSpec:
    """A checkpoint holds all of this, so loading needs no env."""

    observation_space: Space
    action_space: Space
    config: Config
    options: Any

    @cached_property
    def image_transform(self) -> ImageTransform:
        return ImageTransform(self.observation_space, self.config.env)

    @property
    def frame_space(self) -> Space:
        """The observation space after `env.grayscale` and `env.resize`."""
        return self.image_transform.space

    @cached_property
    def preprocessor(self) -> Stacking:
        network = self.config.network
        return get_preprocessor(
            self.frame_space,
            "stack",
            vocabulary=network.vocabulary,
            tokens=network.tokens,
            max_tokens=network.max_tokens,
            one_hot_limit=network.one_hot_limit,
            image_symbols=network.image_symbols or 0,
        )

    def parts_seen_by(self, role: str) -> list[str]:
        """The names of the observation's parts that the "policy" or the "value" function reads."""
        layout, network = self.preprocessor.layout, self.config.network
        if role == "value" and network.shared:
            own, policy = network.value_keys, self.parts_seen_by("policy")
            if own is not None and layout.select(own, "network.value_keys") != policy:
                message = "differs from the policy's, which needs network.shared: false"
                raise ConfigError(message, "network.value_keys")
            return policy
        if (keys := getattr(network, f"{role}_keys")) is not None:
            return layout.select(keys, f"network.{role}_keys")
        is_mask = self.config.env.action_mask == "observation"
        others = [name for name in layout.parts if not (is_mask and is_below(name, MASK_KEY))]
        return others or list(layout.parts)
