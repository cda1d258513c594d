"""The convolutional encoder of Mnih et al. 2015."""

import torch
from torch import nn

from ppo.config.defaults.nature_cnn import LEAST_NATURE_SIDE
from ppo.errors import ConfigError
from ppo.policy.layers import FramesToChannels, require_counts, require_image
from ppo.spaces.kinds import Space


class NatureCNN(nn.Module):
    """Encodes images, [batch, frame, *image], as [batch, width], with three conv layers.

    These and the dense layer after them use ReLU, whatever `network.activation` is.
    `channels_first` says where the image has its channels; None judges by its shape.
    """

    def __init__(self, space: Space, width: int = 512, channels_first: bool | None = None) -> None:
        super().__init__()
        axes = require_image("NatureCNN", space, channels_first)
        require_counts(1, width=width)
        if not axes.is_large:
            raise ConfigError(f"NatureCNN needs {LEAST_NATURE_SIDE} pixels a side, not {axes.size}")

        self.to_channels = FramesToChannels(axes.channels_first)
        # Lazy layers find their inputs' sizes, of which the first depends on the stacked frames.
        self.layers = nn.Sequential(
            nn.LazyConv2d(32, 8, stride=4),
            nn.ReLU(),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(width),
            nn.ReLU(),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.layers(self.to_channels(images))
        return features
