"""The keys that shape a policy, and so cannot change once it has weights."""

from typing import Any

from ppo.config.keys import Config, NetworkConfig
from ppo.errors import ConfigError

_POLICY_KEYS = {
    "network": tuple(NetworkConfig.model_fields),
    "env": ("markov_length", "grayscale", "resize"),
    "ppo": ("distribution", "normalize_observations", "sde_steps"),
}


def require_same_policy(config: Config, trained: Config) -> None:
    for section, names in _POLICY_KEYS.items():
        ours, theirs = (getattr(each, section).model_dump() for each in (config, trained))
        for name in names:
            # How long the noise is kept may change, but not whether it has weights.
            compared: Any = bool if name == "sde_steps" else lambda value: value
            if compared(ours[name]) != compared(theirs[name]):
                message = f"is part of the policy, which was trained with {theirs[name]!s:.200}"
                raise ConfigError(message, f"{section}.{name}")


def inherit_policy(config: Config, trained: Config) -> Config:
    """`config` with the trained policy's value for each of those keys that it leaves open."""
    for section, names in _POLICY_KEYS.items():
        ours, theirs = getattr(config, section), getattr(trained, section)
        unset = [n for n in names if n not in ours.model_fields_set or getattr(ours, n) is None]
        config = config.replace(section, **{name: getattr(theirs, name) for name in unset})
    return config
