"""The shape of an SB3 policy, as its weights and its normaliser show it."""

import math
import re
from dataclasses import dataclass

import torch

from ppo.errors import ConfigError
from ppo.importing.inputs import Arrangement
from ppo.importing.sb3_files import Moments, SavedModel, SavedNormalizer

Tensor = torch.Tensor

_CNN_LAYERS = ("cnn.0", "cnn.2", "cnn.4", "linear.0")
_KNOWN_WEIGHTS = re.compile(
    r"log_std|sde_features_extractor\..*|(action_net|value_net|mlp_extractor\.\w+_net\.\d+"
    r"|(pi_|vf_)?features_extractor\.(extractors\..+\.)?(cnn\.[024]|linear\.0))\.(weight|bias)"
)


@dataclass(frozen=True)
class Blueprint:
    """A model beside the env that it is converted for. A role is "policy" or "value"."""

    model: SavedModel
    normalizer: SavedNormalizer | None
    arrangements: dict[str, Arrangement]  # by part, in the model's order

    def __post_init__(self) -> None:
        for name in self.model.weights:
            if not _KNOWN_WEIGHTS.fullmatch(name):
                raise ConfigError(f"{self.model.path} has the weights {name}, of custom code")

    @property
    def frames(self) -> int:
        return next(iter(self.arrangements.values())).frames

    @property
    def moments(self) -> dict[str, Moments]:
        """The moments of each part that is normalised."""
        return {} if self.normalizer is None else self.normalizer.observations

    @property
    def normalizes_stacks(self) -> bool:
        """Whether VecNormalize came after VecFrameStack, and so has moments for each frame."""
        sizes = {name: math.prod(each.frame_shape) for name, each in self.arrangements.items()}
        return any(each.mean.size > sizes[name] for name, each in self.moments.items())

    def cnn(self, role: str, part: str) -> list[Tensor]:
        """Return the weights and biases of the NatureCNN that reads a part; none if none does."""
        inner = f"extractors.{part}." if part else ""
        names = [f"{inner}{layer}.{kind}" for layer in _CNN_LAYERS for kind in ("weight", "bias")]
        # Before SB3 1.7 there is one extractor for both roles.
        for prefix in "pi_" if role == "policy" else "vf_", "":
            keys = [f"{prefix}features_extractor.{name}" for name in names]
            if keys[0] in self.model.weights:
                return [self.model.weights[key] for key in keys]
        return []

    def dense(self, role: str) -> list[Tensor]:
        """Return the weights of a role's hidden layers, after any that SB3 1.x shares."""
        return self._mlp("shared") + self._mlp(role)

    def widths(self, role: str) -> list[int]:
        return [len(weights) for weights in self.dense(role) if weights.ndim == 2]

    @property
    def shares_all(self) -> bool:
        """Whether both heads read the same features."""
        return self._shares_extractor and not self._mlp("policy") and not self._mlp("value")

    @property
    def shares_some(self) -> bool:
        """Whether the policy and the critic have some layers in common, but not all."""
        has_cnn = any(self.cnn("policy", part) for part in self.arrangements)
        is_common = bool(self._mlp("shared")) or (has_cnn and self._shares_extractor)
        return is_common and not self.shares_all

    @property
    def _shares_extractor(self) -> bool:
        return bool(self.model.policy_kwargs.get("share_features_extractor", True))

    def _mlp(self, name: str) -> list[Tensor]:
        prefix = f"mlp_extractor.{name}_net."
        return [tensor for key, tensor in self.model.weights.items() if key.startswith(prefix)]
