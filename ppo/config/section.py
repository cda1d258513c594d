"""The base of every config section, and validation that reports in the user's terms."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from ppo.config.foreign_keys import our_key_for, our_key_for_value
from ppo.errors import ConfigError, did_you_mean, nearest

Model = TypeVar("Model", bound=BaseModel)
_ANY_NAME = "<name>"  # stands for a name of the user's, as below ppo.critics


class Section(BaseModel):
    """A group of keys. A validator names the key at fault by raising ConfigError with it."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


def validate(model: type[Model], data: Any, prefix: str = "") -> Model:
    """Build a `model` from `data`, or raise a ConfigError about the first bad key."""
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        problem = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [prefix, *map(str, problem["loc"])]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        message = cause.message
        path.append(cause.key or "")
    else:
        message = str(cause) if cause else _describe(problem, model)
    raise ConfigError(message, ".".join(filter(None, path)) or None)


def _describe(problem: ErrorDetails, model: type[BaseModel]) -> str:
    kind, given = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        return _describe_unknown_key(tuple(map(str, problem["loc"])), model)
    if kind == "missing":
        return "this key is required"
    if ours := our_key_for_value(given):
        return f"got {given!r}, which is another library's setting. Here that is {ours}"
    if kind in ("model_type", "dict_type"):
        return f"expected a mapping of keys to values, got {given!r}"
    if kind in ("list_type", "tuple_type"):
        return f"expected a list such as [a, b], got {given!r}"
    if kind == "string_type":
        return f"expected text, got {given!r}. Put it in quotes if it is meant as text"
    if kind.startswith("bool_"):
        return f"expected true or false, got {given!r}"
    message = f"{problem['msg'].replace('Input should be', 'must be')}, got {given!r}"
    if kind == "literal_error" and given is None:
        message += ". Write one of those as text"
    elif kind == "literal_error":
        message += "." + did_you_mean(str(given), problem["ctx"]["expected"].split("'")[1::2])
    return message


def _describe_unknown_key(path: tuple[str, ...], model: type[BaseModel]) -> str:
    known = list(_key_paths(model))
    section: tuple[str, ...] = ()
    for part in path[:-1]:
        if any(key[: len(section) + 1] == (*section, _ANY_NAME) for key in known):
            section += (_ANY_NAME,)
        elif not part.isdigit():
            section += (part,)
    name = path[-1]
    siblings = [key[-1] for key in known if key[:-1] == section]
    known.sort(key=lambda key: _ANY_NAME in key)  # a fixed key is the likelier one
    elsewhere: Mapping[str, str] = {key[-1]: ".".join(key) for key in reversed(known)}
    if name in elsewhere:
        return f"unknown key. Did you mean {elsewhere[name]}?"
    if ours := our_key_for(name):
        return f"unknown key. Here that is {ours}"
    if hint := did_you_mean(name, siblings):
        return f"unknown key.{hint}"
    if match := nearest(name, elsewhere, cutoff=0.75):
        return f"unknown key. Did you mean {elsewhere[match]}?"
    return f"unknown key. The keys here are: {', '.join(siblings) or 'none'}"


def _key_paths(annotation: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield every key below a type, a section's keys before those of its subsections."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield from ((*path, name) for name in annotation.model_fields)
        for name, field in annotation.model_fields.items():
            yield from _key_paths(field.annotation, (*path, name))
    elif get_origin(annotation) is dict:
        yield from _key_paths(get_args(annotation)[1], (*path, _ANY_NAME))
    else:
        for argument in get_args(annotation):
            yield from _key_paths(argument, path)


def dotted_items(
    data: Mapping[str, Any], prefix: str = "", without: Container[str] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield a dumped config's values, by keys such as "ppo.clip.initial_value".

    The keys in `without` are left out, with all that is below them.
    """
    for name, value in data.items():
        key = f"{prefix}{name}"
        if key in without:
            continue
        if isinstance(value, Mapping):
            yield from dotted_items(value, f"{key}.", without)
        else:
            yield key, value
