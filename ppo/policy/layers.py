"""Activations and initialised layers."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from gymnasium import spaces
from torch import nn

from ppo.config.image_channels import has_channels_first
from ppo.config.keys import ConvLayer
from ppo.errors import ConfigError, did_you_mean
from ppo.spaces.images import ImageAxes
from ppo.spaces.kinds import Space

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "celu": nn.CELU,
    "selu": nn.SELU,
    "mish": nn.Mish,
    "prelu": nn.PReLU,
    "relu6": nn.ReLU6,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
    "softshrink": nn.Softshrink,
    "tanhshrink": nn.Tanhshrink,
    "log_sigmoid": nn.LogSigmoid,
    "hardtanh": nn.Hardtanh,
    "hardswish": nn.Hardswish,
    "hardsigmoid": nn.Hardsigmoid,
    "hardshrink": nn.Hardshrink,
    "identity": nn.Identity,
}


def get_non_linearity(name: str) -> nn.Module:
    """Return a new activation module, by its name in any letter case."""
    if name.lower() not in ACTIVATIONS:
        raise ConfigError(
            f"unknown activation {name!r}.{did_you_mean(name, ACTIVATIONS)} "
            f"The choices are {', '.join(ACTIVATIONS)}"
        )
    return ACTIVATIONS[name.lower()]()


def require_counts(least: int, **counts: object) -> None:
    """Raise ConfigError unless each of these arguments is a whole number of at least `least`."""
    for name, count in counts.items():
        if type(count) is not int or count < least:
            raise ConfigError(f"{name} must be a whole number of at least {least}, not {count!r}")


def require_image(encoder: str, space: Space, channels_first: bool | None) -> ImageAxes:
    """Return the axes of an encoder's image, or raise ConfigError. None judges by its shape."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
        raise ConfigError(f"{encoder} needs an image, a Box with 2 to 4 axes, not {space}")
    if channels_first is None:
        channels_first = has_channels_first(space.shape)
    size = space.shape[-2:] if channels_first or len(space.shape) == 2 else space.shape[-3:-1]
    return ImageAxes(size, channels_first)


Weighted = TypeVar("Weighted", nn.Linear, nn.Conv2d)


def _orthogonal(layer: Weighted, gain: float = math.sqrt(2)) -> Weighted:
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def dense(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    """Return a linear layer with orthogonal weights and a zero bias."""
    return _orthogonal(nn.Linear(inputs, outputs), gain)


class FramesToChannels(nn.Module):
    """Turns [batch, frame, *image] into [batch, channel, height, width].

    The channels lie innermost in memory (torch's channels_last), on which convolutions run about
    twice as fast. The frames become channels, as do those of an image that is itself a stack.
    """

    def __init__(self, channels_first: bool) -> None:
        super().__init__()
        self.channels_first = channels_first

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.ndim > 4:
            inputs = (inputs if self.channels_first else inputs.movedim(-1, -3)).flatten(1, -3)
        return inputs.contiguous(memory_format=torch.channels_last)


class FlattenPixels(nn.Module):
    """Flattens in the order of channels_last memory, which needs no copy."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.movedim(1, -1).flatten(1)


def build_layers(
    input_shape: tuple[int, ...],
    layers: Sequence[int | ConvLayer],
    activation: str,
    channels_first: bool,
    layer_norm: bool = False,
) -> nn.Sequential:
    """Build the conv layers, if any, and then the dense ones. `input_shape` is [frame, ...]."""
    convs = [layer for layer in layers if isinstance(layer, ConvLayer)]
    stack: list[nn.Module] = [nn.Flatten()]
    width = math.prod(input_shape)
    if convs:
        stack, width = _convolutions(input_shape, convs, activation, channels_first)
    for layer in layers[len(convs) :]:
        assert isinstance(layer, int)
        stack.append(dense(width, layer))
        if layer_norm:
            stack.append(nn.LayerNorm(layer))
        stack.append(get_non_linearity(activation))
        width = layer
    return nn.Sequential(*stack)


def convs_fit(size: Sequence[int], layers: Sequence[ConvLayer]) -> bool:
    """Whether an image of this (height, width) leaves at least one pixel after every layer."""
    for layer in layers:
        size = _output_size(size, layer)
        if min(size) < 1:
            return False
    return True


def _convolutions(
    input_shape: tuple[int, ...], layers: Sequence[ConvLayer], activation: str, channels_first: bool
) -> tuple[list[nn.Module], int]:
    """Return the conv layers with their activations, and the width of their flat output."""
    if len(input_shape) not in (3, 4, 5):
        raise ConfigError(f"conv layers need images, not observations of shape {input_shape[1:]}")
    stack: list[nn.Module] = [FramesToChannels(channels_first)]
    channels, *size = stack[0](torch.empty(1, *input_shape)).shape[1:]
    for number, layer in enumerate(layers, 1):
        if not convs_fit(size, [layer]):
            dilated = "" if layer.dilation == 1 else f" and a dilation of {layer.dilation}"
            raise ConfigError(
                f"conv layer {number} has a kernel of {layer.kernel_size}{dilated}, but its input "
                f"is only {size[0]} x {size[1]}"
            )
        (top, bottom), (left, right) = _padding(size, layer)
        if (top, left) != (bottom, right):  # a conv layer pads both ends alike
            stack.append(nn.ZeroPad2d((0, right - left, 0, bottom - top)))
        shape = layer.out_channels, layer.kernel_size, layer.stride, (top, left), layer.dilation
        conv = _orthogonal(nn.Conv2d(channels, *shape))
        conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
        stack += [conv, get_non_linearity(activation)]
        if isinstance(stack[-1], nn.ReLU):
            stack[-1].inplace = True  # saves writing the largest tensors twice
        channels, size = layer.out_channels, _output_size(size, layer)
    return [*stack, FlattenPixels()], channels * math.prod(size)


def _output_size(size: Sequence[int], layer: ConvLayer) -> list[int]:
    axes = zip(size, _padding(size, layer), _reach(layer), _pair(layer.stride), strict=True)
    return [(side + sum(pads) - reach) // stride + 1 for side, pads, reach, stride in axes]


def _padding(size: Sequence[int], layer: ConvLayer) -> list[tuple[int, int]]:
    """Return the zeros before and after the rows, and before and after the columns."""
    if layer.padding != "same":
        return [(zeros, zeros) for zeros in _pair(layer.padding)]
    totals = [
        max((math.ceil(side / stride) - 1) * stride + reach - side, 0)
        for side, reach, stride in zip(size, _reach(layer), _pair(layer.stride), strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _reach(layer: ConvLayer) -> list[int]:
    """Return the height and width that a kernel covers, with the gaps of its dilation."""
    axes = zip(_pair(layer.kernel_size), _pair(layer.dilation), strict=True)
    return [dilation * (kernel - 1) + 1 for kernel, dilation in axes]


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value
