"""Activations and initialised layers."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import nn

from ppo.config.keys import ConvLayer
from ppo.errors import ConfigError, did_you_mean
from ppo.spaces.images import channels_first

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


def get_non_linearity(name: str) -> nn.Module:
    """Return a new activation module, by its name in any letter case."""
    if name.lower() not in _ACTIVATIONS:
        raise ConfigError(
            f"unknown activation {name!r}.{did_you_mean(name, _ACTIVATIONS)} "
            f"The choices are {', '.join(_ACTIVATIONS)}"
        )
    return _ACTIVATIONS[name.lower()]()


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
    twice as fast.
    """

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.ndim == 5:
            first = channels_first(inputs.shape[2:])
            inputs = (inputs if first else inputs.movedim(-1, 2)).flatten(1, 2)
        return inputs.contiguous(memory_format=torch.channels_last)


class FlattenPixels(nn.Module):
    """Flattens in the order of channels_last memory, which needs no copy."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.movedim(1, -1).flatten(1)


def build_layers(
    input_shape: tuple[int, ...], layers: Sequence[int | ConvLayer], activation: str
) -> nn.Sequential:
    """Build the conv layers, if any, and then the dense ones. `input_shape` is [frame, ...]."""
    convs = [layer for layer in layers if isinstance(layer, ConvLayer)]
    stack: list[nn.Module] = [nn.Flatten()]
    width = math.prod(input_shape)
    if convs:
        stack, width = _convolutions(input_shape, convs, activation)
    for layer in layers[len(convs) :]:
        assert isinstance(layer, int)
        stack += [dense(width, layer), get_non_linearity(activation)]
        width = layer
    return nn.Sequential(*stack)


def _convolutions(
    input_shape: tuple[int, ...], layers: Sequence[ConvLayer], activation: str
) -> tuple[list[nn.Module], int]:
    """Return the conv layers with their activations, and the width of their flat output."""
    if len(input_shape) not in (3, 4):
        raise ConfigError(f"conv layers need images, not observations of shape {input_shape[1:]}")
    stack: list[nn.Module] = [FramesToChannels()]
    channels, *size = stack[0](torch.empty(1, *input_shape)).shape[1:]
    for number, layer in enumerate(layers, 1):
        if min(size) + 2 * layer.padding < layer.kernel_size:
            raise ConfigError(
                f"conv layer {number} has a kernel of {layer.kernel_size}, but its input is only "
                f"{size[0]} x {size[1]}"
            )
        conv = _orthogonal(nn.Conv2d(channels, **layer.model_dump()))
        conv.weight.data = conv.weight.data.contiguous(memory_format=torch.channels_last)
        stack += [conv, get_non_linearity(activation)]
        if isinstance(stack[-1], nn.ReLU):
            stack[-1].inplace = True  # saves writing the largest tensors twice
        channels = layer.out_channels
        size = [(side + 2 * layer.padding - layer.kernel_size) // layer.stride + 1 for side in size]
    return [*stack, FlattenPixels()], channels * math.prod(size)
