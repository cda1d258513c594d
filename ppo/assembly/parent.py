"""What a new run takes over from the run that `run.init_from` names."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ppo.config.defaults.handover import needs_handover_defaults
from ppo.config.defaults.resolve import fill
from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.config.policy_keys import inherit_policy, require_same_policy
from ppo.config.references import is_placeholder
from ppo.config.schedule_keys import as_mapping, is_trainable
from ppo.errors import ConfigError, blaming
from ppo.policy.heads import GaussianHead
from ppo.policy.loading import load_weights, saved_policies
from ppo.policy.policy import Policy
from ppo.records.checkpoints import load_checkpoint
from ppo.rollout.horizon import warn_of_lost_horizon


class Parent(NamedTuple):
    """The checkpoint that `run.init_from` names, and the config that it was trained with."""

    checkpoint: dict[str, Any]
    config: Config

    def of_policy(self, place: int, names: Sequence[str]) -> "Parent":
        """Return the parent of the policy at `place`, among those that a run has by these names."""
        entries = saved_policies(self.checkpoint)
        saved = [entry["seat"]["name"] for entry in entries if "seat" in entry]
        if max(len(saved), len(names)) > 1 and saved != list(names):
            raise ConfigError(
                f"has the policies {saved}, but the env's agents need {list(names)}. Keep the "
                "agents' names, and their order in possible_agents",
                "run.init_from",
            )
        entry = {key: value for key, value in entries[place].items() if key != "other_players"}
        return Parent(entry, load_config(entry["config"]) if place else self.config)


def read_parent(config: Config) -> tuple[Config, Parent | None]:
    """Return the config with what it inherits through `run.init_from`, and that parent."""
    if not (config.origin.resuming or config.origin.converting):
        config = config.replace("run", converted_from=None)  # a new run from that one's config.yaml
    if config.run.init_from is None or config.origin.resuming:
        return config, None
    with blaming("run.init_from"):
        _, checkpoint = load_checkpoint(config.run.init_from, "last")
    config = config.replace("run", init_from=str(Path(config.run.init_from).expanduser().resolve()))
    warn_of_lost_horizon(config.ppo, checkpoint["training"].get("horizon", {}))
    trained = load_config(checkpoint["config"])
    if needs_handover_defaults(config):  # so that the critic's values are about the right size
        config = fill(config, "ppo", normalize_rewards=trained.ppo.normalize_rewards)
    return inherit_policy(config, trained), Parent(checkpoint, trained)


def is_new_env(config: Config, parent: Parent | None) -> bool:
    """Whether there is a parent that is not known to have been trained on this very env."""
    if parent is None:
        return False
    weights = parent.checkpoint["policy"].items()
    counts = [x for name, x in weights if name.startswith("normalizer.") and name.endswith("count")]
    has_seen_nothing = bool(counts) and not any(counts)
    is_nameless = is_placeholder(config.env.id or "")  # two lambdas may build different envs
    is_another = parent.config.env.identity != config.env.identity
    return is_another or is_nameless or has_seen_nothing


def inherit_weights(policy: Policy, parent: Parent) -> None:
    """Give a new policy the parent's weights and normaliser, and a std to explore with."""
    config = policy.config
    require_same_policy(config, parent.config)
    with blaming("run.init_from"):
        load_weights(policy, _with_critics_of(policy, parent.checkpoint))
    if (std := config.ppo.std) is not None and not is_trainable(std):
        policy.network.set_std(torch.tensor(as_mapping(std).initial_value))
    elif config.handover.min_std:
        for head in policy.network.modules():
            if isinstance(head, GaussianHead):
                head.log_std.detach().clamp_(min=math.log(config.handover.min_std))


def _with_critics_of(policy: Policy, parent: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint with the policy's critics. Those that it lacks begin untrained."""
    own, saved = policy.state_dict(), parent["policy"]
    if not (policy.config.ppo.critics or parent["config"]["ppo"].get("critics")):
        return parent
    prefix = "network.critic_heads."
    heads = {name: saved.get(name, own[name]) for name in own if name.startswith(prefix)}
    others = {name: weights for name, weights in saved.items() if not name.startswith(prefix)}
    return parent | {"policy": others | heads}
