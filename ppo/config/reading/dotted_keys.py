"""Reading keys such as "env.id" in a file or a dict as the nested keys that they stand for."""

from collections.abc import Mapping
from typing import Any

from ppo.config.reading.yaml_files import MAX_DEPTH, canonical_name, join_key
from ppo.config.traits import all_keys, is_free_form, split_key
from ppo.errors import ConfigError

HEADINGS = {"options", *(key.name for key in all_keys() if key.is_section)}


def nested(data: Any, parent: str = "") -> Any:
    """Return a copy of `data`, the value of the key `parent`, with its dotted keys nested.

    The names within a mapping such as `env.kwargs` are the user's own, and keep their dots.
    """
    if is_free_form(parent) or not isinstance(data, Mapping | list):
        return data
    _check_depth(parent)
    if isinstance(data, list):
        return [nested(item, join_key(parent, index)) for index, item in enumerate(data)]
    result: dict[Any, Any] = {}
    for written, value in data.items():
        name = canonical_name(parent, written)
        key = join_key(parent, name)
        _check_depth(key)
        names = split_key(parent, name) if isinstance(name, str) else [name]
        if len(names) > 1 and not all(names):
            raise ConfigError("a dot must stand between two names, as in ppo.gamma", key)
        value = nested(value, key)
        for inner in reversed(names[1:]):
            value = {inner: value}
        _add(result, names[0], value, parent)
    return result


def _check_depth(key: str) -> None:
    if key.count(".") > MAX_DEPTH:
        raise ConfigError(f"nested more than {MAX_DEPTH} levels deep", key.partition(".")[0])


def _add(into: dict[Any, Any], name: Any, value: Any, parent: str) -> None:
    """Put `value` under `name`, beside what other keys have put there."""
    key = join_key(parent, name)
    if name not in into or (key in HEADINGS and into[name] is None):
        into[name] = value
    elif isinstance(into[name], Mapping) and isinstance(value, Mapping):
        into[name] = dict(into[name])  # it may be the caller's own
        for inner, item in value.items():
            _add(into[name], inner, item, key)
    elif not (key in HEADINGS and value is None):
        raise ConfigError(f"written twice, as {into[name]!r:.80} and as {value!r:.80}", key)
