"""Reading `kwargs` as the constructor means them, since no schema gives their types."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ppo.config.scalars import to_number
from ppo.errors import ConfigError

_TYPE_NAMES = {"bool": bool, "int": int, "float": float}


def typed_arguments(
    kwargs: dict[str, Any], takers: Sequence[Callable[..., Any]], key: str
) -> dict[str, Any]:
    """Text becomes a bool or a number where one of `takers` declares that: "off" is truthy."""
    kinds = {p.name: _kind(p) for taker in takers for p in reversed([*_parameters(taker)])}
    typed = dict(kwargs)
    for name, value in kwargs.items():
        if isinstance(value, str) and (kind := kinds.get(name)):
            try:
                if kind is bool:
                    typed[name] = TypeAdapter(bool).validate_python(value.strip())
                elif any(map(str.isdigit, value)):  # a word may be a choice, such as "auto"
                    typed[name] = to_number(value)
            except ValidationError:
                pass  # likewise
            except ValueError as error:
                raise ConfigError(str(error), f"{key}.{name}") from None
    return typed


def _parameters(taker: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """For a class, also those of its bases, which it may pass arguments on to."""
    for each in taker.__mro__[:-1] if isinstance(taker, type) else [taker]:
        with suppress(TypeError, ValueError):  # it has no signature
            yield from inspect.signature(each).parameters.values()


def _kind(parameter: inspect.Parameter) -> type | None:
    if parameter.annotation is parameter.empty:
        return next((t for t in _TYPE_NAMES.values() if type(parameter.default) is t), None)
    text = inspect.formatannotation(parameter.annotation).strip("'")
    names = set(text.removeprefix("Optional[").removesuffix("]").split(" | ")) - {"None"}
    return _TYPE_NAMES[min(names)] if names and names <= _TYPE_NAMES.keys() else None
