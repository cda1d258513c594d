"""Saving a policy in a checkpoint, and loading it from there."""

import copy
import os
from collections.abc import Sequence
from typing import Any

import torch

from ppo.config.keys import Config
from ppo.config.loading import override_saved_config
from ppo.config.references import import_object, is_importable
from ppo.config.section import validate
from ppo.errors import ConfigError, warn
from ppo.policy.moved_code import located_configs, locates_code
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Players, Policy
from ppo.policy.seat_view import SeatView
from ppo.policy.spec import NetworkSpec
from ppo.records.checkpoints import load_checkpoint
from ppo.spaces.comparison import space_difference
from ppo.spaces.saving import space_from_data, space_to_data


def policy_to_data(policy: Policy) -> dict[str, Any]:
    """Return the part of a checkpoint that `load_policy` reads, for all policies of the run."""
    first, *others = map(_entry_of, policy.all_policies)
    return first | {"other_players": others} if others else first


def saved_policies(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the entry of each policy. The first policy's keys lie in the checkpoint itself."""
    return [checkpoint, *checkpoint.get("other_players", [])]


def link_players(policies: Sequence[Policy]) -> None:
    """Let each policy of a game know all of them, as its `players`."""
    players = Players({each.seat.name: each for each in policies if each.seat is not None})
    for policy in policies:
        policy.players = players


def _entry_of(policy: Policy) -> dict[str, Any]:
    seat = {} if policy.seat is None else {"seat": policy.seat.to_data()}
    return seat | {
        "config": policy.config.model_dump(),
        "observation_space": space_to_data(policy.observation_space),
        "action_space": space_to_data(policy.action_space),
        "custom_network": type(policy.network) is not ActorCritic,
        "policy": policy.state_dict(),
        "reward_scales": copy.copy(policy.reward_scales),
    }


def load_policy(
    run: str | os.PathLike[str],
    checkpoint: str = "last",
    *,
    device: str | torch.device = "cpu",
    agent: type | None = None,
    player: str | None = None,
) -> Policy:
    """Load the policy saved in a run folder or a checkpoint file. No env is built.

    A run with a custom network imports its PPO subclass by name; pass it as `agent` if it cannot
    be imported. In a game, `player` is the id of the agent to act for.
    """
    _, data = load_checkpoint(run, checkpoint)
    configs = located_configs(saved_policies(data), [])
    policy = _policy_from_data(data, configs, agent).playing(player)
    policy.network.to(device)
    return policy


def load_with_overrides(data: dict[str, Any], overrides: Sequence[str]) -> tuple[Policy, Config]:
    """Return a checkpoint's policy, and the config to play it with under `overrides`."""
    # The policy keeps the config that it was trained with, but its code may have moved.
    first, *others = located_configs(saved_policies(data), overrides)
    config = override_saved_config(first, [each for each in overrides if not locates_code(each)])
    first = first.model_copy(update={"python_path": config.python_path})
    return _policy_from_data(data, [first, *others], None), config


def _policy_from_data(data: dict[str, Any], configs: list[Config], agent: type | None) -> Policy:
    """Build the policies of a checkpoint, each from its config, and return the first."""
    config, network_class, options = configs[0], ActorCritic, None
    if data["custom_network"]:
        owner: Any = agent or _import_agent(config)
        network_class = owner.network_class
        options = validate(owner.Options, config.options, "options")
    policies = []
    for entry, own in zip(saved_policies(data), configs, strict=True):
        spaces = [space_from_data(entry[name]) for name in ("observation_space", "action_space")]
        seat = SeatView.from_data(entry["seat"]) if "seat" in entry else None
        spec = NetworkSpec(spaces[0], spaces[1], own, options, seat)
        with torch.random.fork_rng(devices=[]):  # which spares the caller's random numbers
            policies.append(Policy(network_class(spec)))
    link_players(policies)
    load_weights(policies[0], data)
    return policies[0]


def load_weights(policy: Policy, checkpoint: dict[str, Any]) -> None:
    """Load a checkpoint's networks, normalisers and reward scales into the policies of a run."""
    policies, entries = policy.all_policies, saved_policies(checkpoint)
    if len(policies) != len(entries):
        raise ConfigError(
            f"the env's agents need {len(policies)} policies, but {len(entries)} were saved"
        )
    for each, entry in zip(policies, entries, strict=True):
        _require_same_agents(each, entry, is_alone=len(entries) == 1)
        _load_entry(each, entry)


def _require_same_agents(policy: Policy, entry: dict[str, Any], is_alone: bool) -> None:
    """Refuse weights that were another policy's, or that know the agents by other numbers."""
    if policy.seat is None or "seat" not in entry:
        return
    name, agents = entry["seat"]["name"], tuple(entry["seat"]["agents"])
    is_another = not is_alone and name != policy.seat.name
    if is_another or (policy.seat.knows_identity and agents != policy.seat.agents):
        raise ConfigError(
            f"the env's agents need the policy {policy.seat.name} for "
            f"{', '.join(policy.seat.agents)} where {name} for {', '.join(agents)} was saved. Keep "
            "the agents' names, and their order in possible_agents"
        )


def _load_entry(policy: Policy, checkpoint: dict[str, Any]) -> None:
    found = policy.observation_space, policy.action_space
    saved = [space_from_data(checkpoint[name]) for name in ("observation_space", "action_space")]
    if difference := space_difference(found, (saved[0], saved[1]), policy.config.network):
        raise ConfigError(f"the env's {difference}")
    if policy.network.has_own_code and found[0] != saved[0]:
        warn(
            f"The env's observation_space is {found[0]}, but the saved policy's is {saved[0]}. "
            f"If {type(policy.network).__name__} reads those bounds, it will act differently."
        )
    try:
        policy.load_state_dict(checkpoint["policy"])
    except RuntimeError as error:
        network = type(policy.network).__name__
        message = f"the saved policy does not fit {network} as it is defined now. {error}"
        raise ConfigError(message) from None
    policy.reward_scales = copy.copy(checkpoint["reward_scales"])


def _import_agent(config: Config) -> Any:
    """Import the PPO subclass that defines a run's custom network."""
    reference = config.agent or ""
    try:
        return import_object(reference, "agent", config.python_path)
    except ConfigError as error:
        if is_importable(reference):
            raise
        raise ConfigError(
            f"this run's network needs its agent's class. {error.message}. The class can also be "
            "passed: load_policy(run, agent=MyAgent)"
        ) from None
