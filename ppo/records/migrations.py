"""Bringing a checkpoint of an older format up to the current one, a format at a time."""

import copy
import math
from collections.abc import Callable
from typing import Any

Checkpoint = dict[str, Any]

_REWARD_SCALER_KEYS = {"returns", "moments.count", "moments.mean", "moments.variance"}
_REWARD_EPSILON = 1e-8


def _from_format_1(data: Checkpoint) -> None:
    """Mark it as having no masks, no embeddings, and no random or env state."""
    data["config"]["env"].setdefault("action_mask", "none")
    values = data["observation_space"].get("n", 1)
    data["config"]["network"].setdefault("one_hot_limit", max(values, 1024))
    data["training"]["inexact"] = "a checkpoint of format 1 holds no random or env state"


def _from_format_2(data: Checkpoint) -> None:
    """Move the reward scaler out of the subclass's modules, and mark what was not yet saved."""
    # A run from before this key must not take up its default.
    data["config"]["ppo"].setdefault("recompute_advantages", False)
    training = data["training"]
    if "optimizer" not in training:  # `best` holds the policy alone
        return
    scaler = {}
    if training["modules"].get("reward_scaler", {}).keys() == _REWARD_SCALER_KEYS:
        scaler = training["modules"].pop("reward_scaler")
    absent = {
        "reward_moments": {
            name.removeprefix("moments."): scaler[name] for name in scaler if name != "returns"
        },
        "returns": scaler.get("returns"),
        "optimized": None,
        "keeps_old_optimizer": True,
        "other_ranks": [],
        "stopping": False,
        "rollbacks": 0,
        "arithmetic": {},
        "fallbacks": [],
        "rebuilds": [],
        "collector": None,
        "random": None,
        "attributes": {"saved": {}, "unsaved": [], "unchanged": []},
        "logged_iterations": training["iteration"] + 1,
        "event_files": {},
        "seconds": 0.0,
    }
    data["training"] = training = absent | training
    for rank in training, *training["other_ranks"]:
        attributes = rank["attributes"]
        described = (text.removeprefix("self.").partition(" (") for text in attributes["unsaved"])
        attributes["unsaved"] = {name: why.removesuffix(")") for name, _, why in described}
        attributes.setdefault("unchanged", [])
        attributes |= {"arguments": None, "is_format_2": True}


def _from_format_3(data: Checkpoint) -> None:
    """Keep its rules for images, scales and action bounds, and its use of the global generators."""
    data["config"]["network"].setdefault("revision", 1)
    training = data["training"]
    training["episode_cap"], training["checkup"] = {}, None
    for rank in training, *training.get("other_ranks", []):
        rank["own_random"] = {}


def _from_format_4(data: Checkpoint) -> None:
    """Mark its envs as unchanged, and work out the scale of its values, where it tells that."""
    training, settings = data["training"], data["config"]["ppo"]
    for rank in training, *training.get("other_ranks", []):
        rank["env_changes"] = {"changes": [], "clock": 0}
    variance = float(training.get("reward_moments", {}).get("variance", 0))
    data["reward_scales"] = None
    if not settings.get("normalize_rewards", True):
        data["reward_scales"] = {}
    elif variance >= _REWARD_EPSILON:  # below that, the epsilon was fitted to the rewards
        data["reward_scales"] = {"": math.sqrt(variance + _REWARD_EPSILON)}


def _from_format_5(data: Checkpoint) -> None:
    """Mark it as trained under the first defaults, and so with a horizon that never changed."""
    data["config"]["ppo"]["defaults"] = 1
    data["training"]["horizon"] = {}


# The first takes format 1 to 2, and so on. A new format adds a function here.
_MIGRATIONS: list[Callable[[Checkpoint], None]] = [
    _from_format_1,
    _from_format_2,
    _from_format_3,
    _from_format_4,
    _from_format_5,
]
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate(data: Checkpoint) -> Checkpoint:
    """Change a loaded checkpoint, in place, into one of the current format."""
    if data["format_version"] < FORMAT_VERSION:
        data["unmigrated_config"] = copy.deepcopy(data["config"])
    for migration in _MIGRATIONS[data["format_version"] - 1 :]:
        migration(data)
    return data
