"""A residual convolutional encoder for images."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from ppo.errors import ConfigError
from ppo.policy.layers import FlattenPixels, FramesToChannels, dense, require_counts, require_image
from ppo.spaces.kinds import Space


class ResidualCNN(nn.Module):
    """Encodes images, [batch, frame, *image], as [batch, width], like IMPALA's deep network.

    Each entry of `channels` is a stage: a conv layer, a max pooling that halves the sides, and
    `blocks` residual blocks (Espeholt et al. 2018). The last stage's pixels are flattened, or with
    `pooling="average"` averaged, and pass through one dense layer. `channels_first` says where the
    image has its channels; None judges by its shape.
    """

    def __init__(
        self,
        space: Space,
        channels: Sequence[int] = (16, 32, 32),
        blocks: int = 2,
        width: int = 256,
        pooling: str = "flatten",
        channels_first: bool | None = None,
    ) -> None:
        super().__init__()
        axes = require_image("ResidualCNN", space, channels_first)
        if not isinstance(channels, list | tuple) or not channels:
            raise ConfigError(f"channels must list each stage's channels, not be {channels!r}")
        if pooling not in ("flatten", "average"):
            raise ConfigError(f"pooling is flatten or average, not {pooling!r}")
        require_counts(1, width=width, **{f"channels[{i}]": n for i, n in enumerate(channels)})
        require_counts(0, blocks=blocks)

        self.to_channels = FramesToChannels(axes.channels_first)
        self.stages = nn.Sequential()
        for before, count in zip([None, *channels], channels, strict=False):
            # The first layer is lazy, since only its first input shows how many frames are stacked.
            conv = nn.LazyConv2d(count, 3, padding=1) if before is None else _conv(before, count)
            residuals = [_ResidualBlock(count) for _ in range(blocks)]
            self.stages.append(nn.Sequential(conv, nn.MaxPool2d(3, 2, padding=1), *residuals))
        self.flatten = FlattenPixels() if pooling == "flatten" else None
        pixels = math.prod(math.ceil(side / 2 ** len(channels)) for side in axes.size)
        self.output = dense(channels[-1] * (pixels if pooling == "flatten" else 1), width)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.stages(self.to_channels(images)).relu()  # [batch, channel, height, width]
        features = maps.mean((2, 3)) if self.flatten is None else self.flatten(maps)
        return torch.relu(self.output(features))


class _ResidualBlock(nn.Module):
    """Adds the result of two conv layers to their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = _conv(channels, channels), _conv(channels, channels)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = self.second(self.first(maps.relu()).relu())
        return maps + change


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    """Return a 3x3 conv layer that keeps the image's size, with its channels innermost."""
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
    return conv
