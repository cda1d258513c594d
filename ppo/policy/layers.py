"""Activations and initialised layers."""

import math
from collections.abc import Sequence

from torch import nn

from ppo.errors import ConfigError, did_you_mean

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
    """A new activation module, by its name in any letter case."""
    if name.lower() not in _ACTIVATIONS:
        raise ConfigError(
            f"unknown activation {name!r}.{did_you_mean(name, _ACTIVATIONS)} "
            f"The choices are {', '.join(_ACTIVATIONS)}"
        )
    return _ACTIVATIONS[name.lower()]()


def dense(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def perceptron(inputs: int, layers: Sequence[int], activation: str) -> nn.Sequential:
    stack: list[nn.Module] = [nn.Flatten()]
    for width in layers:
        stack += [dense(inputs, width, math.sqrt(2)), get_non_linearity(activation)]
        inputs = width
    return nn.Sequential(*stack)
