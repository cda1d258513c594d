"""The preprocessors of spaces that are not nested."""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array
from ppo.errors import ConfigError, PPOError, warn
from ppo.spaces.batching import torch_dtype
from ppo.spaces.images import ImageAxes
from ppo.spaces.kinds import Space, choices, is_byte_image
from ppo.spaces.layout import Layout
from ppo.spaces.vocabulary import Vocabulary, split_words
from ppo.spaces.widening import as_floats
from ppo.system.readback import when_read

_LARGEST_INDEX = 2**24  # float32 holds every whole number up to here
_SENTENCES_CACHED = 10_000


class Preprocessor(ABC):
    """Converts observations to float32 network inputs, in two stages.

    `store` gives the compact tensors that a rollout keeps: bytes, indices, token ids. `encode`
    widens those, a minibatch at a time and with tensor operations alone.
    """

    def __init__(self, space: Space, observation_space: Space, shape: Any, size: int) -> None:
        self.layout = Layout(space)
        self.observation_space = observation_space  # of the result
        self.shape = shape
        self.size = size

    def transform(self, observation: Any) -> Any:
        """Encode one observation, a list of them or a nested batch. Tensors give tensors."""
        batch, single = self.layout.batch(observation)
        result = arrays.each(torch.Tensor.float, self.encode(self.store(batch)))
        if not any(map(arrays.is_tensor, arrays.named(batch).values())):
            result = result.numpy()
        result = arrays.each(lambda part: part[0, ...], result) if single else result
        return self.layout.nested_batch(result) if type(result) is arrays.ArrayDict else result

    @abstractmethod
    def store(self, batch: Array) -> Array:
        """Copy a batch, as `Layout.batch` gives it, into compact tensors."""

    @abstractmethod
    def encode(self, stored: Array) -> Array:
        """Convert stored tensors, [..., *stored_shape], to network inputs, [..., *shape]."""

    @abstractmethod
    def blank(self, *leading: int) -> Array:
        """A stored batch of zeros with these leading axes, from which to size buffers."""


class Part(Preprocessor):
    """The preprocessor of one part of an observation.

    Where `table_sizes` is not empty, `encode` gives indices for the network to embed.
    """

    table_sizes: tuple[int, ...] = ()
    image: ImageAxes | None = None  # the axes of what is stored, if the part is an image

    def __init__(self, space: Space, low: Any, high: Any, shape: tuple[int, ...], dtype: Any):
        limit = np.finfo(np.float32).max
        low, high = (np.broadcast_to(np.asarray(bound, float), shape) for bound in (low, high))
        low, high = (
            np.where(abs(bound) > limit, np.copysign(np.inf, bound), bound) for bound in (low, high)
        )
        result = spaces.Box(low.astype(np.float32), high.astype(np.float32), shape)
        super().__init__(space, result, shape, math.prod(shape))
        self.stored_shape: tuple[int, ...] = space.shape or ()
        self._numpy_dtype, self.dtype = dtype, torch_dtype(dtype)

    def store(self, batch: Array) -> torch.Tensor:
        if isinstance(batch, torch.Tensor):
            return batch.detach().to(self.dtype, copy=True)
        return torch.from_numpy(np.array(batch, self._numpy_dtype, order="C"))

    def blank(self, *leading: int) -> torch.Tensor:
        return torch.zeros((*leading, *self.stored_shape), dtype=self.dtype)

    def leading(self, stored: torch.Tensor) -> torch.Size:
        """The batch axes of a stored tensor."""
        return stored.shape[: stored.ndim - len(self.stored_shape)]


class Numbers(Part):
    """Passes on the numbers of a Box or MultiBinary. float64 is kept until it is normalised."""

    def __init__(self, space: Space) -> None:
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
        exact = np.can_cast(np.dtype(space.dtype), np.float32)
        super().__init__(space, low, high, space.shape or (), np.float32 if exact else np.float64)

    def encode(self, stored: torch.Tensor) -> torch.Tensor:
        return stored if stored.dtype == torch.float32 else stored.float()


class Pixels(Part):
    """Scales byte images to [0, 1]. They are stored as bytes, in a quarter of the memory."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, 0, 1, space.shape, np.uint8)
        self._scale = 1 / max(int(space.high.max()), 1)

    def encode(self, stored: torch.Tensor) -> torch.Tensor:
        if stored.ndim == 4 and len(self.shape) == 2:
            # Gray frames become channels: reorder them while they are small.
            stored = stored.contiguous(memory_format=torch.channels_last)
        return as_floats(stored).mul_(self._scale)


class Symbols(Part):
    """One-hot encodes a byte image of ids, as in MiniGrid: each id becomes a last channel."""

    def __init__(self, space: spaces.Box, symbols: int, image: ImageAxes) -> None:
        self.symbols, self._first = symbols, image.channels_first
        cells = (*space.shape[:-3], *image.size)
        channels = math.prod(space.shape) // math.prod(cells) * symbols
        super().__init__(space, 0, 1, (*cells, channels), np.uint8)

    def store(self, batch: Array) -> torch.Tensor:
        if len(batch):
            when_read(self._check_largest, batch.max())
        return super().store(batch)

    def _check_largest(self, largest: Array) -> None:
        if int(largest) >= self.symbols:
            raise PPOError(
                f"An image holds the value {largest}, but network.image_symbols is {self.symbols}. "
                "Raise it, or set it to 0 if the bytes are brightness."
            )

    def encode(self, stored: torch.Tensor) -> torch.Tensor:
        cells = stored.movedim(-3, -1) if self._first else stored
        values = torch.arange(self.symbols, dtype=torch.uint8, device=stored.device)
        return (cells.unsqueeze(-1) == values).float().reshape(*self.leading(stored), *self.shape)


class Choices(Part):
    """One-hot encodes a Discrete or MultiDiscrete space.

    If one of its numbers has over `limit` values, it gives indices from 0 instead.
    """

    def __init__(self, space: Space, limit: int) -> None:
        counts = [count for _, count in choices(space)]
        if max(counts) > _LARGEST_INDEX:
            raise ConfigError(
                f"{space} has too many values to learn an embedding for each. Split it into the "
                "numbers of a MultiDiscrete space, in a gymnasium.ObservationWrapper",
                "env.id",
            )
        if max(counts) > limit:
            self.table_sizes = tuple(counts)
            super().__init__(space, 0, np.array(counts) - 1, (len(counts),), np.int64)
        else:
            super().__init__(space, 0, 1, (sum(counts),), np.int64)
        # Neighbours with the same values are encoded together: a whole board in one operation.
        self._runs = [
            (*choice, len(list(run))) for choice, run in itertools.groupby(choices(space))
        ]

    def encode(self, stored: torch.Tensor) -> torch.Tensor:
        pieces = stored.reshape(*self.leading(stored), -1).split([n for *_, n in self._runs], -1)
        results = []
        for piece, (start, count, _) in zip(pieces, self._runs, strict=True):
            if self.table_sizes:
                results.append(piece - start)
            else:
                values = torch.arange(start, start + count, device=stored.device)
                results.append((piece.unsqueeze(-1) == values).flatten(-2).float())
        return results[0] if len(results) == 1 else torch.cat(results, -1)

    def indices(self, stored: torch.Tensor) -> torch.Tensor:
        """Return the stored numbers in their own shape, each counted from 0."""
        pieces = stored.reshape(*self.leading(stored), -1).split([n for *_, n in self._runs], -1)
        shifted = [piece - start for piece, (start, _, _) in zip(pieces, self._runs, strict=True)]
        return torch.cat(shifted, -1).reshape(stored.shape)

    def blank(self, *leading: int) -> torch.Tensor:
        starts = torch.tensor([start for start, _ in choices(self.layout.space)])
        return super().blank(*leading) + starts.view(self.stored_shape)


class Tokens(Part):
    """Encodes text as `length` token ids, padded at the end."""

    def __init__(self, space: Space, vocabulary: Vocabulary, length: int, characters: bool) -> None:
        super().__init__(space, 0, len(vocabulary) - 1, (length,), np.int64)
        self.vocabulary, self.characters, self.stored_shape = vocabulary, characters, (length,)
        self.table_sizes = (len(vocabulary),)
        self._cache: dict[str, Any] = {}
        self._warned_of_length = False

    def store(self, batch: Array) -> torch.Tensor:
        if len(self._cache) > _SENTENCES_CACHED:
            self._cache.clear()
        for text in batch:
            if text not in self._cache:
                self._cache[text] = self._ids(text)
        return super().store([self._cache[text] for text in batch]).view(len(batch), self.size)

    def encode(self, stored: torch.Tensor) -> torch.Tensor:
        return stored

    def read(self, ids: torch.Tensor) -> str:
        """Turn token ids back into text, to show what the network gets."""
        return self.write(self.vocabulary.decode(ids.tolist()))

    def write(self, tokens: list[str]) -> str:
        """Join tokens into text."""
        return ("" if self.characters else " ").join(tokens)

    def _ids(self, text: str) -> Any:
        tokens = list(text) if self.characters else split_words(text)
        if len(tokens) > self.size and not self._warned_of_length:
            self._warned_of_length = True
            warn(
                f"{text!r:.80} has {len(tokens)} tokens, of which only the first {self.size} are "
                "read. Raise network.max_tokens."
            )
        ids = self.vocabulary.encode(tokens[: self.size])
        return np.array(ids + [Vocabulary.PAD] * (self.size - len(ids)), np.int64)


def array_part(
    space: Space, image: ImageAxes | None, one_hot_limit: int, image_symbols: int
) -> Part:
    """Choose the preprocessor for a part that is not text."""
    if choices(space):
        return Choices(space, one_hot_limit)
    part: Part
    if not (isinstance(space, spaces.Box) and is_byte_image(space)):
        part = Numbers(space)
    elif image_symbols and image is not None:
        part = Symbols(space, image_symbols, image)
    else:
        part = Pixels(space)
    part.image = image
    return part
