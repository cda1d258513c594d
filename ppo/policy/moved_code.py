"""Overrides that say where the classes of a saved run's policies are now."""

import re
from collections.abc import Sequence
from typing import Any

from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.errors import ConfigError

_OF_RUN = re.compile(r"(agent|python_path)\s*=")
_OF_ENCODER = re.compile(
    r"(env\.agents\.settings\.(?P<policy>.+?)\.)?"
    r"(?P<override>network\.encoders\.(?P<part>.+?)\.id\s*=(?P<reference>.*))"
)


def locates_code(override: str) -> bool:
    """Return whether a `key=value` says where a policy's classes are, and changes nothing else."""
    return bool(_OF_RUN.match(override) or _OF_ENCODER.match(override))


def located_configs(entries: Sequence[dict[str, Any]], overrides: Sequence[str]) -> list[Config]:
    """Return the config of each saved policy, under those of `overrides` that locate its code."""
    chosen = [[each for each in overrides if _OF_RUN.match(each)] for _ in entries]
    for match in filter(None, map(_OF_ENCODER.match, overrides)):
        if match["policy"] is None:
            reached = _policies_reached(entries, match["part"], match["reference"])
        else:
            reached = [_policy_named(entries, match["policy"])]
        for index in reached:
            chosen[index].append(match["override"])
    return [load_config(entry["config"], own) for entry, own in zip(entries, chosen, strict=True)]


def _policy_named(entries: Sequence[dict[str, Any]], name: str) -> int:
    names = [entry["seat"]["name"] for entry in entries if "seat" in entry]
    if name not in names:
        hint = f"Its policies: {', '.join(names)}" if names else "Its env has one agent"
        raise ConfigError(f"the run has no policy {name!r}. {hint}", f"env.agents.settings.{name}")
    return names.index(name)


def _policies_reached(entries: Sequence[dict[str, Any]], part: str, reference: str) -> list[int]:
    """Return the indices of the policies whose encoder for `part` is now at `reference`.

    Where the policies have different classes for the part, the name of the class decides.
    """
    if len(entries) == 1:
        return [0]
    key = f"network.encoders.{part}.id"
    encoders = [entry["config"]["network"].get("encoders", {}) for entry in entries]
    saved = {index: own[part]["id"] for index, own in enumerate(encoders) if own.get(part)}
    if not saved:
        parts = sorted({name for own in encoders for name in own})
        hint = f"It has one for: {', '.join(parts)}" if parts else "It has none of your own"
        raise ConfigError(f"the run has no encoder for {part!r}. {hint}", key)
    classes = set(saved.values())
    candidates = {each for each in classes if _class_name(each) == _class_name(reference)}
    candidates = candidates or classes
    if len(candidates) > 1:
        raise ConfigError(
            f"{reference} could stand for {' or '.join(sorted(candidates))}. Name the policy, as "
            f"in env.agents.settings.POLICY.{key}={reference}",
            key,
        )
    return [index for index, own in saved.items() if own in candidates]


def _class_name(reference: str) -> str:
    return reference.rpartition(":")[2].strip(" \"'")
