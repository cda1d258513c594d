"""The types of config values that need a parser: paths, names, arguments, layers and tokens."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
)

from ppo.config.markers import FreeForm, IsFile, UserNames
from ppo.config.scalars import Count, CountOrZero
from ppo.config.section import Section
from ppo.errors import ConfigError

Activation = Literal[
    "relu", "tanh", "sigmoid", "elu", "leaky_relu", "gelu", "silu", "celu", "selu", "mish", "prelu",
    "relu6", "softplus", "softsign", "softshrink", "tanhshrink", "log_sigmoid", "hardtanh",
    "hardswish", "hardsigmoid", "hardshrink", "identity",
]  # fmt: skip

# The user:password@ of any address, or the token@ of a web address.
URL_PASSWORD = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@")
_SECRET_NAME = re.compile(
    r"(\.key|(api|access|secret)[_-]?key|token|password|secret|authorization)$", re.IGNORECASE
)


def without_secrets(value: Any, key: str, found: list[str]) -> Any:
    """Return nested data with None for each text that seems a secret. `found` gets their keys."""
    if isinstance(value, Mapping):
        return {name: without_secrets(x, f"{key}.{name}", found) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(without_secrets(x, f"{key}.{i}", found) for i, x in enumerate(value))
    if isinstance(value, str) and (_SECRET_NAME.search(key) or URL_PASSWORD.search(value)):
        found.append(key)
        return None
    return value


def as_plain_data(value: Any) -> Any:
    """Convert `value` to data that config.yaml and a checkpoint can hold."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {as_plain_data(key): as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [as_plain_data(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise ValueError(
        f"a {type(value).__name__} cannot be saved with the run. Use numbers, text, lists and "
        "mappings here, or build the env in a function and pass PPO(config, env=make)"
    )


Arguments = Annotated[dict[str, Any], AfterValidator(as_plain_data), FreeForm]
PathText = Annotated[str, BeforeValidator(as_plain_data)]
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[list[Name], Field(min_length=1)]


def _without_nulls(entries: Any) -> Any:
    """Drop the entries that are null, which is how an override removes one."""
    if isinstance(entries, Mapping):
        return {name: entry for name, entry in entries.items() if entry is not None}
    return {} if entries is None else entries


Entry = TypeVar("Entry")
ByName = Annotated[dict[Name, Entry], BeforeValidator(_without_nulls), UserNames]


def _one_or_two(number: Any, words: Mapping[str, int | str]) -> BeforeValidator:
    """Accept a number, [height, width], or one of `words`. An equal pair becomes one number."""
    side: TypeAdapter[int] = TypeAdapter(number)

    def parse(value: Any) -> Any:
        if words and isinstance(value, str) and value.strip().isalpha():
            if (word := value.strip().lower()) not in words:
                raise ValueError(f"expected a number, a pair or {', '.join(words)}, got {value!r}")
            return words[word]
        sides = value if isinstance(value, list | tuple) else [value]
        if len(sides) not in (1, 2):
            raise ValueError(f"expected a number or [height, width], got {value!r:.80}")
        height, width = side.validate_python(sides[0]), side.validate_python(sides[-1])
        return height if height == width else (height, width)

    return BeforeValidator(parse)


_Sides = Annotated[Count | tuple[Count, Count], _one_or_two(Count, {})]
_Padding = Annotated[
    CountOrZero | tuple[CountOrZero, CountOrZero] | Literal["same"],
    _one_or_two(CountOrZero, {"same": "same", "auto": "same", "valid": 0}),
]


class ConvLayer(Section):
    """A convolution in `network.policy` or `network.value`. A pair is (height, width)."""

    out_channels: Count
    kernel_size: _Sides
    stride: _Sides = 1
    padding: _Padding = 0
    dilation: _Sides = 1


_WIDTH: TypeAdapter[int] = TypeAdapter(Count)


def parse_layer(value: Any) -> int | ConvLayer:
    if isinstance(value, Mapping | ConvLayer):
        return ConvLayer.model_validate(value)
    return _WIDTH.validate_python(value)


def _check_order(layers: list[int | ConvLayer]) -> list[int | ConvLayer]:
    for index in range(1, len(layers)):
        if isinstance(layers[index], ConvLayer) and isinstance(layers[index - 1], int):
            raise ConfigError("a conv layer cannot follow a dense one", str(index))
    return layers


def _dump_layer(layer: int | ConvLayer) -> Any:
    if isinstance(layer, int):
        return layer
    return layer.model_dump(mode="json", exclude={"dilation"} if layer.dilation == 1 else None)


Layer = Annotated[int | ConvLayer, PlainValidator(parse_layer), PlainSerializer(_dump_layer)]
Layers = Annotated[list[Layer], AfterValidator(_check_order)]


_TOKENS: TypeAdapter[list[str]] = TypeAdapter(list[Name])


def _parse_vocabulary(value: Any) -> str | list[str] | None:
    """Accept a file's name, or tokens in a list or a Vocabulary."""
    if value is None:
        return None
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    ordered = isinstance(value, Iterable) and not isinstance(value, Mapping | set | frozenset)
    return _TOKENS.validate_python(list(value) if ordered else value)


VocabularySource = Annotated[str | list[str] | None, BeforeValidator(_parse_vocabulary), IsFile]
