"""An encoder for a varying number of entities, whose order means nothing."""

import math
from collections.abc import Mapping

import torch
from gymnasium import spaces
from torch import nn

from ppo.errors import ConfigError
from ppo.policy.layers import dense, require_counts
from ppo.spaces.kinds import Space

Tensor = torch.Tensor

_IGNORED = -1e9  # below any real value. Not -inf, which makes the softmax of an empty set NaN


class SetEncoder(nn.Module):
    """Encodes a padded set of entities by self-attention. Order and padding have no influence.

    `space` is a Dict whose part `mask_key`, [entity], is nonzero for the real entities, and whose
    other parts, each [entity, ...], hold their features. Or it is a Box, [entity, feature], in
    which a row that holds nothing but `padding` is no entity; None makes every row one.

    Each entity is embedded in `width` numbers, and passes through `layers` attention layers of
    `heads` heads. Each frame of a stack is a set of its own.
    """

    def __init__(
        self,
        space: Space,
        width: int = 64,
        heads: int = 4,
        layers: int = 1,
        mask_key: str = "mask",
        padding: float | None = 0.0,
    ) -> None:
        super().__init__()
        require_counts(1, width=width, heads=heads)
        require_counts(0, layers=layers)
        if width % heads:
            raise ConfigError(f"width ({width}) must be a multiple of heads ({heads})")
        if padding is not None and not isinstance(padding, int | float):
            raise ConfigError(f"padding must be a number or null, not {padding!r}")
        self.mask_key, self.padding = mask_key, padding
        size = _features_per_entity(space, mask_key)
        self.embedding = nn.Sequential(dense(size, width), nn.ReLU(), dense(width, width, gain=1.0))
        self.layers = nn.ModuleList(SelfAttention(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor | Mapping[str, Tensor]) -> Tensor:
        """Return each frame's summary in turn, [batch, frame * (2 * width + 1)]."""
        return _summarize(*self._embed_frames(inputs))

    def embed_entities(self, inputs: Tensor | Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the newest frame's embeddings, [batch, entity, width], and which are real.

        The second result is [batch, entity], of bools. The embedding of padding is 0.
        """
        embeddings, present = self._embed_frames(inputs)
        return embeddings[:, -1], present[:, -1]

    def summary_and_entities(
        self, inputs: Tensor | Mapping[str, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return the results of `forward` and of `embed_entities` from one pass."""
        embeddings, present = self._embed_frames(inputs)
        return _summarize(embeddings, present), (embeddings[:, -1], present[:, -1])

    def _embed_frames(self, inputs: Tensor | Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the embeddings, [batch, frame, entity, width], and which entities are real."""
        features, present = self._read(inputs)
        real = present.flatten(0, 1).unsqueeze(-1)  # [set, entity, 1]
        vectors = self.embedding(torch.where(real, features.flatten(0, 1), 0))
        for layer in self.layers:
            vectors = layer(vectors, real)
        vectors = torch.where(real, self.norm(vectors), 0)
        return vectors.reshape(-1, features.shape[1], *vectors.shape[1:]), present

    def _read(self, inputs: Tensor | Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the features, [batch, frame, entity, feature], and which entities are real."""
        if not isinstance(inputs, Tensor):
            keys = sorted(key for key in inputs if key != self.mask_key)
            columns = [inputs[key].unsqueeze(-1).flatten(3) for key in keys]
            return torch.cat(columns, -1), inputs[self.mask_key] != 0
        if self.padding is None:
            return inputs, torch.ones_like(inputs[..., 0], dtype=torch.bool)
        return inputs, (inputs != self.padding).any(-1)


class SelfAttention(nn.Module):
    """A transformer layer, in which each entity reads the real entities of its set."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        # No biases: a key's would cancel in the softmax, and the norm before them has one.
        self.queries, self.keys, self.values = (
            nn.Linear(width, width, bias=False) for _ in range(3)
        )
        self.output = dense(width, width, gain=1.0)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), dense(width, width), nn.ReLU(), dense(width, width, gain=1.0)
        )

    def forward(self, vectors: Tensor, real: Tensor) -> Tensor:
        """Update `vectors`, [set, entity, width]. `real` is [set, entity, 1]."""
        normed = self.norm(vectors)
        queries, keys, values = (
            layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [set, head, entity, _]
            for layer in (self.queries, self.keys, self.values)
        )
        scores = queries @ keys.transpose(-2, -1) / math.sqrt(keys.shape[-1])
        weights = torch.where(real.transpose(1, 2).unsqueeze(1), scores, _IGNORED).softmax(-1)
        vectors = vectors + self.output((weights @ values).transpose(1, 2).flatten(2))
        return torch.add(vectors, self.feed_forward(vectors))


def _summarize(embeddings: Tensor, present: Tensor) -> Tensor:
    """Join each set's mean, its maximum and the log of its size, which neither of those shows.

    All three are 0 for an empty set.
    """
    real = present.unsqueeze(-1)
    count = real.float().sum(-2)  # [batch, frame, 1]
    mean = embeddings.sum(-2) / count.clamp(min=1)
    largest = torch.where(count > 0, torch.where(real, embeddings, _IGNORED).amax(-2), 0)
    return torch.cat([mean, largest, (1 + count).log()], -1).flatten(1)


def _features_per_entity(space: Space, mask_key: str) -> int:
    """Count the numbers that describe one entity. Raise ConfigError if `space` is not a set."""
    if isinstance(space, spaces.Box) and len(space.shape) == 2:
        return space.shape[1]
    if not isinstance(space, spaces.Dict):
        raise ConfigError(
            f"SetEncoder needs a Box of [entity, feature], or a Dict of features and a mask, not "
            f"{space}"
        )
    if mask_key not in space.spaces or len(space.spaces) < 2:
        raise ConfigError(
            f"SetEncoder needs a part {mask_key!r} beside the features, but the parts are "
            f"{', '.join(space.spaces)}. Name the one that marks the real entities in mask_key"
        )
    shapes = {}
    for key, part in space.spaces.items():
        if not isinstance(part, spaces.Box | spaces.MultiBinary):
            raise ConfigError(f"SetEncoder needs {key!r} to be a Box or a MultiBinary, not {part}")
        shapes[key] = part.shape
    entities = shapes.pop(mask_key)
    for key, shape in shapes.items():
        if shape[:1] != entities:
            raise ConfigError(
                f"SetEncoder needs a mask of [entity] and features of [entity, ...], but "
                f"{mask_key!r} is {list(entities)} and {key!r} is {list(shape)}"
            )
    return sum(math.prod(shape[1:]) for shape in shapes.values())
