"""The stock encoders, which turn stored states into the floats that the layers take."""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.nn import functional

from ppo.arrays import Array
from ppo.config.keys import Config, ConvLayer, NetworkConfig
from ppo.errors import ConfigError
from ppo.policy.encoders.branch import BranchEncoder, Entities
from ppo.policy.layers import build_layers, convs_fit, dense
from ppo.policy.spec import NetworkSpec
from ppo.spaces.branches import Branch
from ppo.spaces.images import channels_first
from ppo.spaces.part_preprocessors import Part, Symbols, Tokens
from ppo.spaces.vocabulary import Vocabulary


class PartEncoder(nn.Module):
    """Encodes one part of a state: [..., frame, *stored] to [..., *shape], frames first."""

    def __init__(self, part: Part, config: Config) -> None:
        super().__init__()
        size, frame_shape = config.network.embedding_size, part.shape
        self.part = part
        self.embedding: nn.Module | None = None
        if isinstance(part, Tokens):
            self.embedding, frame_shape = Sentence(len(part.vocabulary), part.size, size), (size,)
        elif part.table_sizes:
            self.embedding, frame_shape = Tables(part.table_sizes, size), (part.size * size,)
        self.shape: tuple[int, ...] = (config.env.markov_length, *frame_shape)
        self.channels_first = _encodes_channels_first(part, config.network)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        inputs: torch.Tensor = self.part.encode(states)
        return inputs if self.embedding is None else self.embedding(inputs)


def _encodes_channels_first(part: Part, network: NetworkConfig) -> bool:
    """Whether conv layers find the channels of an encoded part before its height and width."""
    if part.image is None or network.is_first_revision:
        return channels_first(part.shape, network)
    return part.image.channels_first and not isinstance(part, Symbols)


class Tables(nn.Module):
    """Looks up an embedding for each number of a Discrete or MultiDiscrete observation."""

    def __init__(self, counts: Sequence[int], size: int) -> None:
        super().__init__()
        self.table = nn.Embedding(sum(counts), size)
        nn.init.normal_(self.table.weight, std=size**-0.5)  # as long as a one-hot vector
        offsets = torch.tensor([0, *itertools.accumulate(counts[:-1])])
        self.offsets = nn.Buffer(offsets, persistent=False)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        vectors: torch.Tensor = self.table(indices + self.offsets)
        return vectors.flatten(-2)


class Sentence(nn.Module):
    """Embeds a text as one vector.

    It reads each token with its place and its two neighbours, and keeps each feature's maximum. So
    word order counts, without the steps in series that a recurrent reader would add.
    """

    def __init__(self, tokens: int, length: int, size: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(tokens, size)
        self.places = nn.Parameter(0.1 * torch.randn(length, size))
        self.phrases = dense(3 * size, size, gain=1.0)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        real = (ids != Vocabulary.PAD).unsqueeze(-1)
        words = functional.pad((self.tokens(ids) + self.places) * real, (0, 0, 1, 1))
        phrases = torch.cat([words[..., :-2, :], words[..., 1:-1, :], words[..., 2:, :]], -1)
        features: torch.Tensor = self.phrases(phrases).relu() * real
        return features.amax(-2)


class NestedEncoder(nn.Module):
    """Encodes each part of a state by itself, and joins the results into one frame.

    The parts in `branches` go to their modules of `network.encoders`. Of the others, every image
    that is large enough for the conv layers has its own copy of them.
    """

    channels_first = False  # its result has no channels

    def __init__(
        self,
        parts: dict[str, Part],
        convs: Sequence[ConvLayer],
        config: Config,
        branches: Mapping[str, Branch],
    ) -> None:
        super().__init__()
        self.convolved = _choose_convolved(parts, convs, branches)
        self._first = next(iter(parts.values()))
        self._read = list(parts)
        # `names` has the part of each module in `parts`; for a branch, its first one.
        self.names: list[str] = []
        self.parts, width = nn.ModuleList(), 0
        self.entity_sizes: dict[str, int] = {}  # by branch, for those that embed their entities
        activation = config.network.activation
        for name, part in parts.items():
            if (branch := branches.get(name)) is None:
                encoder = PartEncoder(part, config)
                layers = convs if name in self.convolved else []
                body = build_layers(encoder.shape, layers, activation, encoder.channels_first)
                self.parts.append(nn.Sequential(encoder, body))
                self.names.append(name)
                width += body(torch.zeros(1, *encoder.shape)).shape[1]
            elif name == next(iter(branch.names)):
                self.parts.append(configured := BranchEncoder(branch, parts, config))
                self.names.append(name)
                width += configured.width
                if configured.entity_size is not None:
                    self.entity_sizes[branch.name] = configured.entity_size
        self.shape: tuple[int, ...] = (1, width)

    def forward(self, states: Array) -> torch.Tensor:
        return self.encode(states, with_entities=False)[0]

    def encode(
        self, states: Array, with_entities: bool
    ) -> tuple[torch.Tensor, dict[str, Entities]]:
        """Return the result of `forward` and, if asked, the entities of `entity_sizes`."""
        named = {"": states} if isinstance(states, torch.Tensor) else states
        leading = self._first.leading(named[self._read[0]])[:-1]
        stored = {name: named[name].flatten(0, len(leading) - 1) for name in self._read}
        features, entities = [], {}
        for name, encoder in zip(self.names, self.parts, strict=True):
            if not isinstance(encoder, BranchEncoder):
                features.append(encoder(stored[name]))
            elif with_entities and encoder.entity_size is not None:
                summary, entities[encoder.branch.name] = encoder.with_entities(stored)
                features.append(summary)
            else:
                features.append(encoder(stored))
        return torch.cat(features, 1).view(*leading, *self.shape), entities


def _choose_convolved(
    parts: dict[str, Part], convs: Sequence[ConvLayer], branches: Mapping[str, Branch]
) -> list[str]:
    """Name the images that the conv layers fit; if none, all, so that building says why not."""
    if not convs:
        return []
    images = {name: part.image.size for name, part in parts.items() if part.image is not None}
    sizes = {name: size for name, size in images.items() if name not in branches}
    if not sizes and not branches.keys().isdisjoint(parts):
        raise ConfigError("conv layers need an image that has no module in network.encoders")
    if not sizes:
        raise ConfigError(f"conv layers need an image, and none of {', '.join(parts)} is one")
    return [name for name, size in sizes.items() if convs_fit(size, convs)] or list(sizes)


def build_encoder(
    spec: NetworkSpec, role: str, layers: Sequence[int | ConvLayer]
) -> tuple[PartEncoder | NestedEncoder, Sequence[int | ConvLayer]]:
    """Return the encoder of the "policy" or "value" role, and the `layers` left to its body."""
    preprocessor, branches = spec.preprocessor, spec.encoded_parts
    names = spec.parts_seen_by(role)
    if not preprocessor.layout.nested and not branches:
        return PartEncoder(preprocessor.parts[""], spec.config), layers
    for branch in branches.values():
        _require_read(branch, spec)
    convs = [layer for layer in layers if isinstance(layer, ConvLayer)]
    parts = {name: preprocessor.parts[name] for name in names}
    return NestedEncoder(parts, convs, spec.config, branches), layers[len(convs) :]


def _require_read(branch: Branch, spec: NetworkSpec) -> None:
    """Raise ConfigError unless some role reads the branch, and none reads only a piece of it."""
    is_read = False
    for role in "policy", "value":
        unread = [name for name in branch.names if name not in spec.parts_seen_by(role)]
        if 0 < len(unread) < len(branch.names):
            raise ConfigError(
                f"its encoder takes all of its parts, but network.{role}_keys leaves out "
                f"{', '.join(unread)}. List all of them there, or none",
                branch.config_key,
            )
        is_read = is_read or not unread
    if not is_read:
        raise ConfigError(
            "neither the policy nor the critic reads this part. List it in network.policy_keys or "
            "network.value_keys, or remove its encoder",
            branch.config_key,
        )


def entity_sizes_of(encoder: nn.Module) -> dict[str, int]:
    """Return the width of the embeddings of each set that an encoder reads, by its name."""
    return encoder.entity_sizes if isinstance(encoder, NestedEncoder) else {}
