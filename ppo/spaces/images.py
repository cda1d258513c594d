"""Image observations: where their channels are, and `env.grayscale` and `env.resize`."""

import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import EnvConfig
from ppo.errors import ConfigError
from ppo.spaces.kinds import Space, is_byte_image
from ppo.spaces.layout import Layout

_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow and OpenCV


def channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image's channels are its first axis: the shorter end, or in a tie the last."""
    return len(shape) == 3 and shape[0] < shape[2]


def image_size(space: Space) -> tuple[int, ...] | None:
    """(height, width) of a byte image or of any Box with three axes; None for other spaces."""
    shape = space.shape if isinstance(space, spaces.Box) else ()
    if len(shape) == 3:
        return shape[1:] if channels_first(shape) else shape[:2]
    return shape if len(shape) == 2 and is_byte_image(space) else None


class ImageTransform:
    """Applies `env.grayscale` and `env.resize` to every image in an observation.

    It is part of the policy, so that a loaded one takes the env's own pictures.
    """

    def __init__(self, space: Space, config: EnvConfig) -> None:
        self.space = space  # of the result
        self._images: dict[str, _OneImage] = {}
        if not config.grayscale and config.resize is None:
            return
        self._layout = layout = Layout(space)
        for name, part in layout.parts.items():
            # A matrix of floats is an image only when there is nothing else that could be meant.
            alone = not layout.nested and len(part.shape or ()) == 2
            if isinstance(part, spaces.Box) and (image_size(part) or alone):
                self._images[name] = _OneImage(part, config)
        if not self._images:
            key = "env.grayscale" if config.grayscale else "env.resize"
            raise ConfigError(f"needs image observations, but they are {space}", key)
        changed = {name: image.space for name, image in self._images.items()}
        self.space = layout.join_spaces(layout.parts | changed)

    def __call__(self, frames: Array) -> Array:
        if not self._images:
            return frames
        parts = arrays.named(frames)
        changed = {
            name: image(parts[name]) for name, image in self._images.items() if name in parts
        }
        return self._layout.pack(parts | changed)


class _OneImage:
    """Turns one image part gray and resizes it, keeping its dtype and its order of axes."""

    def __init__(self, space: spaces.Box, config: EnvConfig) -> None:
        shape = space.shape
        self._first = channels_first(shape)
        channels = 1 if len(shape) == 2 else shape[0 if self._first else 2]
        if config.grayscale and channels not in (1, 3):
            raise ConfigError(
                f"needs RGB images, but these have {channels} channels", "env.grayscale"
            )
        self._gray, self._resize = config.grayscale or channels == 1, config.resize
        size = tuple(config.resize or image_size(space) or shape)
        if self._gray:
            shape = size
        elif self._first:
            shape = (channels, *size)
        else:
            shape = (*size, channels)
        self.space = spaces.Box(
            space.low.min(), space.high.max(), shape, np.dtype(space.dtype).type
        )

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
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
