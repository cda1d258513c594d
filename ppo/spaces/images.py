"""Image observations: which parts they are, their axes, and `env.grayscale` and `env.resize`."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from ppo import arrays
from ppo.arrays import Array
from ppo.config.defaults.nature_cnn import LEAST_NATURE_SIDE
from ppo.config.image_channels import has_channels_first
from ppo.config.keys import EnvConfig, NetworkConfig
from ppo.errors import ConfigError
from ppo.spaces.kinds import Space, is_byte_image
from ppo.spaces.layout import Layout

_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow and OpenCV


@dataclass(frozen=True)
class ImageAxes:
    """What the axes of an image mean. With four axes, the first is a stack of images."""

    size: tuple[int, ...]  # (height, width)
    channels_first: bool

    @property
    def is_large(self) -> bool:
        """Whether the image is large enough for the Nature CNN."""
        return min(self.size) >= LEAST_NATURE_SIDE


def channels_first(shape: tuple[int, ...], network: NetworkConfig) -> bool:
    """Whether the channels of an array of this shape come before its height and width."""
    if network.is_first_revision and network.image_channels == "auto":
        return len(shape) == 3 and shape[0] < shape[2]
    return has_channels_first(shape, network.image_channels)


def image_axes(space: Space, network: NetworkConfig) -> ImageAxes | None:
    """Return the axes of a part that is an image, and None for any other."""
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    if len(shape) == 3 or (len(shape) == 4 and not network.is_first_revision):
        first = channels_first(shape, network)
        return ImageAxes(shape[-2:] if first else shape[-3:-1], first)
    if len(shape) != 2:
        return None
    axes = ImageAxes(shape, channels_first=False)
    is_picture = not network.is_first_revision and axes.is_large and _has_one_range(space)
    return axes if is_byte_image(space) or is_picture else None


def _has_one_range(space: spaces.Box) -> bool:
    """Whether all cells run from 0 to one finite bound, as brightness or depth does."""
    top = space.high.max()
    return bool(np.isfinite(top) and (space.high == top).all() and (space.low == 0).all())


class ImageTransform:
    """Applies `env.grayscale` and `env.resize` to every image in an observation.

    It is part of the policy, so that a loaded one takes the env's own pictures.
    """

    def __init__(
        self, space: Space, config: EnvConfig, network: NetworkConfig | None = None
    ) -> None:
        network = network or NetworkConfig()
        self._layout = layout = Layout(space)
        self._changes: dict[str, _OneImage] = {}
        # The space of the result, and the axes of its images by part name.
        self.space, self.images = space, find_images(layout, network)
        if not config.grayscale and config.resize is None:
            return
        # A matrix of floats is an image too, when there is nothing else that could be meant.
        if isinstance(space, spaces.Box) and len(space.shape) == 2:
            self.images = {"": ImageAxes(space.shape, channels_first=False)}
        for name, part in layout.parts.items():
            if name in self.images and isinstance(part, spaces.Box):
                self._changes[name] = _OneImage(part, self.images[name], config)
        if not self._changes:
            key = "env.grayscale" if config.grayscale else "env.resize"
            raise ConfigError(f"needs image observations, but they are {space}", key)
        changed = {name: image.space for name, image in self._changes.items()}
        self.space = layout.join_spaces(layout.parts | changed)
        if network.is_first_revision:
            self.images = find_images(Layout(self.space), network)
        else:  # the new shape might suggest other axes
            self.images = {name: image.axes for name, image in self._changes.items()}

    def __call__(self, frames: Array) -> Array:
        if not self._changes:
            return frames
        parts = arrays.named(frames)
        changed = {
            name: image(parts[name]) for name, image in self._changes.items() if name in parts
        }
        return self._layout.pack(parts | changed)


def find_images(layout: Layout, network: NetworkConfig) -> dict[str, ImageAxes]:
    """Return the axes of each image in an observation, by part name."""
    found = {name: image_axes(part, network) for name, part in layout.parts.items()}
    return {name: axes for name, axes in found.items() if axes is not None}


class _OneImage:
    """Turns one image part gray and resizes it, keeping its dtype and its order of axes."""

    def __init__(self, space: spaces.Box, axes: ImageAxes, config: EnvConfig) -> None:
        shape = space.shape
        self._first, self._stack = axes.channels_first, shape[:-3]
        channels = 1 if len(shape) == 2 else shape[-3 if self._first else -1]
        if config.grayscale and channels not in (1, 3):
            raise ConfigError(
                f"applies to every image, and needs RGB, but {space} has {channels} channels. "
                "To gray only some images, use a wrapper",
                "env.grayscale",
            )
        self._gray, self._resize = config.grayscale or channels == 1, config.resize
        size = tuple(config.resize or axes.size)
        if self._gray:
            shape = size
        elif self._first:
            shape = (channels, *size)
        else:
            shape = (*size, channels)
        self.space = spaces.Box(
            space.low.min(), space.high.max(), (*self._stack, *shape), np.dtype(space.dtype).type
        )
        # A stack of gray images has its frames where the channels would be.
        self.axes = ImageAxes(size, bool(self._stack) if self._gray else self._first)

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        if self._stack:
            return torch.unflatten(self._convert(frames.flatten(0, 1)), 0, (-1, *self._stack))
        return self._convert(frames)

    def _convert(self, frames: torch.Tensor) -> torch.Tensor:
        if frames.ndim == 3:
            images = frames[:, None].float()  # [batch, channel, height, width]
        else:
            images = (frames if self._first else frames.movedim(-1, 1)).float()
        if self._gray and images.shape[1] == 3:
            red, green, blue = images.split(1, dim=1)
            images = (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])
        if self._resize is not None:
            images = functional.interpolate(images, self._resize, mode="bilinear", antialias=True)
        if self._gray:
            images = images[:, 0]
        elif not self._first:
            images = images.movedim(1, -1)
        return (images if frames.is_floating_point() else images.round()).to(frames.dtype)
