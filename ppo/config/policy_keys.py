"""Guarding the keys that shape a policy, which cannot change once it has weights."""

from typing import Any, TypeVar

from ppo.config.keys import Config
from ppo.config.reading.dotted_keys import nested
from ppo.config.section import Section
from ppo.config.traits import PresenceShapesPolicy, ShapesPolicy, keys_with
from ppo.errors import ConfigError

AnySection = TypeVar("AnySection", bound=Section)


def require_same_policy(config: Config, trained: Config) -> None:
    """Raise a ConfigError that names the first key in which `config` asks for another policy."""
    wanted_data, trained_data = config.model_dump(), trained.model_dump()
    presence_keys = keys_with(PresenceShapesPolicy)
    for key in keys_with(ShapesPolicy):
        wanted, actual = _look_up(wanted_data, key), _look_up(trained_data, key)
        same = (wanted is None) == (actual is None) if key in presence_keys else wanted == actual
        if not same:
            message = f"is part of the policy, which was trained with {actual!s:.200}"
            raise ConfigError(message, key)


def require_same_settings(config: Config, trained: Config) -> None:
    """Refuse a change to `env.agents.settings` that could not reach a loaded policy."""
    wanted, actual = _settings_by_key(config), _settings_by_key(trained)
    for key, value in wanted.items():
        # The env reads the masks, so their place may change.
        if not key.endswith(".env.action_mask") and (key, value) not in actual.items():
            raise ConfigError("cannot change for a trained policy", key)


def _settings_by_key(config: Config) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, own in config.env.agents.settings.items():
        for section, keys in nested(own).items():
            prefix = f"env.agents.settings.{name}.{section}"
            if isinstance(keys, dict):
                values |= {f"{prefix}.{key}": value for key, value in keys.items()}
            else:
                values[prefix] = keys
    return values


def inherit_policy(config: Config, trained: Config) -> Config:
    """Return `config` with the trained policy's value for each such key that it leaves open."""
    for key in keys_with(ShapesPolicy):
        config = _inherit(config, trained, key, keeps_written=True)
    return config


def take_over_policy(config: Config, trained: Config) -> Config:
    """Return `config` with the trained policy's value for every such key."""
    for key in keys_with(ShapesPolicy):
        config = _inherit(config, trained, key, keeps_written=False)
    return config


def _look_up(data: Any, key: str) -> Any:
    for name in key.split("."):
        data = data[name]
    return data


def _inherit(section: AnySection, trained: AnySection, key: str, keeps_written: bool) -> AnySection:
    name, _, rest = key.partition(".")
    value, trained_value = getattr(section, name), getattr(trained, name)
    if rest:
        return section.model_copy(
            update={name: _inherit(value, trained_value, rest, keeps_written)}
        )
    if keeps_written and name in section.model_fields_set and value is not None:
        return section
    return section.model_copy(update={name: trained_value})
