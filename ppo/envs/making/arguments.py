"""Converting text in `kwargs` to the types that a constructor declares."""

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
    """Convert text arguments to bools and numbers, where one of `takers` declares that type.

    No schema gives their types, and as text, "off" would be true. `takers` are the functions and
    classes that receive the arguments; `key` is the config key to blame.
    """
    kinds = {}
    for taker in takers:
        for parameter in reversed([*_parameters(taker)]):  # a class overrides its bases
            kinds[parameter.name] = _declared_type(parameter)
    typed = dict(kwargs)
    for name, value in kwargs.items():
        if isinstance(value, str) and (kind := kinds.get(name)):
            try:
                if kind is bool:
                    typed[name] = TypeAdapter(bool).validate_python(value.strip())
                elif any(map(str.isdigit, value)):  # a word may be a choice, such as "auto"
                    typed[name] = to_number(value)
            except ValidationError:
                pass  # a word that is no bool may be a choice too
            except ValueError as error:
                raise ConfigError(str(error), f"{key}.{name}") from None
    return typed


def _parameters(taker: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """The parameters of a function, or of a class and the bases that it may pass them on to."""
    functions = taker.__mro__[:-1] if isinstance(taker, type) else [taker]
    for function in functions:
        with suppress(TypeError, ValueError):  # it has no signature
            yield from inspect.signature(function).parameters.values()


def _declared_type(parameter: inspect.Parameter) -> type | None:
    """The type of a parameter's annotation or default, if that is bool, int or float.

    The annotation is read as text. `typing.get_type_hints` fails for a whole signature if one name
    in it is imported only for type checking.
    """
    if parameter.annotation is parameter.empty:
        return next(
            (kind for kind in _TYPE_NAMES.values() if type(parameter.default) is kind), None
        )
    text = inspect.formatannotation(parameter.annotation).strip("'")
    names = set(text.removeprefix("Optional[").removesuffix("]").split(" | ")) - {"None"}
    return _TYPE_NAMES[min(names)] if names and names <= _TYPE_NAMES.keys() else None
