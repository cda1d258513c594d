"""Checking that a custom network's weights and buffers are all that `load_policy` needs."""

import numpy as np
import torch
from torch import nn

from ppo import arrays
from ppo.errors import ConfigError, warn
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Policy
from ppo.policy.seat_view import STATE_KEY
from ppo.records.serialization import same_plain
from ppo.system.seeding import isolated_randomness


def warn_of_unsaved_tensors(network: ActorCritic) -> None:
    """Warn of a random tensor in a plain attribute, which a loaded policy would draw anew.

    Two more copies of the network show that: under other seeds, with the same state dict.
    """
    if not network.has_own_code or not _plain_tensors(network):
        return
    copies = []
    for seed in 0, 1:
        with isolated_randomness(seed):
            copies.append(type(network)(network.spec))
    first, second = map(_plain_tensors, copies)
    differing = [
        name for name in first if name in second and not same_plain(first[name], second[name])
    ]
    if not differing:
        return
    for copy in copies:
        copy.load_state_dict(network.state_dict())
    if not same_plain(*map(_behaviour, copies)):  # or else they only keep a result of the last pass
        warn(
            f"network.{differing[0]} is a random tensor or array in a plain attribute, so "
            "load_policy, ppo evaluate and ppo export would get another one, and act differently. "
            "Make it a buffer, with register_buffer or nn.Buffer."
        )


def require_state_unread(policy: Policy) -> None:
    """Refuse a `forward` whose actions depend on a game's shared state, which play leaves out."""
    network, needed = policy.network, policy.needed_parts
    if len(needed) == len(policy.layout.parts):
        return
    if not same_plain(_behaviour(network), _behaviour(network, needed)):
        raise ConfigError(
            f"is shared, and {type(network).__name__}.forward lets the policy read {STATE_KEY}. "
            "That part is for the critic, and is missing in play. Leave it out of the policy's "
            "inputs, or list it in network.policy_keys",
            "env.agents.critic",
        )


def _plain_tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    """Return the tensors and the arrays of numbers that are neither parameters nor buffers."""
    found = {}
    for prefix, module in network.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                value = torch.tensor(value.astype(float))
            if isinstance(value, torch.Tensor):
                found[f"{prefix}.{name}".lstrip(".")] = value
    return found


@torch.no_grad()
def _behaviour(network: ActorCritic, parts: list[str] | None = None) -> torch.Tensor:
    """Return the network's likeliest actions on fixed states, with their log-probabilities.

    It gets only the `parts` of the states, if those are given.
    """
    spec, count = network.spec, 4
    with isolated_randomness(0):
        states = spec.preprocessor.blank(count, spec.config.env.markov_length)
        states = arrays.each(_scrambled, states)
        if parts is not None:
            states = arrays.ArrayDict({name: states[name] for name in parts})
        memory = None if network.memory is None else torch.zeros(count, network.memory.size)
        distribution, _ = network.eval().decide(states, None, memory)
    actions = distribution.mode
    return torch.cat([distribution.log_prob(actions), actions.flatten().float()])


def _scrambled(blank: torch.Tensor) -> torch.Tensor:
    """Return numbers that are not 0, on which a matrix has an effect. Ids stay as they are."""
    if blank.is_floating_point():
        return torch.rand(blank.shape)
    return torch.ones_like(blank) if blank.dtype == torch.uint8 else blank
