"""Overrides that say where the classes of a saved run's policies are now."""

import re
from collections.abc import Sequence
from typing import Any

from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.errors import ConfigError

_OF_RUN = re.compile(r"(agent|python_path)\s*=")
_OF_ENCODER = re.compile(r"network\.encoders\.(?P<part>.+?)\.id\s*=(?P<reference>.*)")


def locates_code(override: str) -> bool:
    """Return whether a `key=value` says where a policy's classes are, and changes nothing else."""
    return bool(_OF_RUN.match(override) or _OF_ENCODER.match(override))


def located_configs(entries: Sequence[dict[str, Any]], overrides: Sequence[str]) -> list[Config]:
    """Return the config of each saved policy, under those of `overrides` that locate its code."""
    chosen = [[each for each in overrides if _OF_RUN.match(each)] for _ in entries]
    for override in overrides:
        if match := _OF_ENCODER.match(override):
            for index in _policies_reached(entries, match["part"], match["reference"]):
                chosen[index].append(override)
    return [load_config(entry["config"], own) for entry, own in zip(entries, chosen, strict=True)]


def _policies_reached(entries: Sequence[dict[str, Any]], part: str, reference: str) -> list[int]:
    """Return the indices of the policies whose encoder for `part` is now at `reference`.

    Where the policies have different classes for the part, the name of the class decides.
    """
    saved = {}
    for index, entry in enumerate(entries):
        if encoder := entry["config"]["network"].get("encoders", {}).get(part):
            saved[index] = encoder["id"]
    if not saved:
        return [0]  # whose network then says that the encoder does not fit the run
    classes = set(saved.values())
    candidates = {each for each in classes if _class_name(each) == _class_name(reference)}
    candidates = candidates or classes
    if len(candidates) > 1:
        raise ConfigError(
            f"{reference} could stand for {' or '.join(sorted(candidates))}. Keep the name of a "
            "class that moves. If two have the same name, keep their modules' names too, and give "
            "their folder as python_path",
            f"network.encoders.{part}.id",
        )
    return [index for index, own in saved.items() if own in candidates]


def _class_name(reference: str) -> str:
    return reference.rpartition(":")[2].strip(" \"'")
