"""Descriptions of an agent: the header for people, and the facts for run.json."""

import platform
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import ppo
from ppo.config.keys import ConvLayer
from ppo.envs.mask_reader import PLACES
from ppo.policy.network import ActorCritic
from ppo.spaces.kinds import Space, is_text
from ppo.spaces.layout import Layout
from ppo.system.machine import usable_cpus
from ppo.system.ranks import TEAM

if TYPE_CHECKING:
    from ppo.trainer import PPO


def header(agent: "PPO", folder: Path) -> dict[str, str]:
    env = agent.config.env
    stack = f", stacks of {env.markov_length}" if env.markov_length > 1 else ""
    repeat = f", each played {env.action_repeat} times" if env.action_repeat > 1 else ""
    masks = f", masked by {PLACES[env.action_mask]}" if env.is_masked else ""
    words = agent.policy.vocabulary
    lines = {
        "config": agent.config.origin.file,
        "agent": agent.config.agent,
        "env": f"{env.id} x {env.num_envs}",
        "observations": _describe_space(agent.observation_space) + stack,
        "actions": _describe_space(agent.action_space) + repeat + masks,
        "vocabulary": None if words is None else f"{len(words):,} tokens",
        "network": _describe_network(agent),
        "device": f"{agent.device} ({agent.hardware.reason})",
        "ranks": f"{TEAM.size}, with {env.num_envs // TEAM.size} envs each" * (TEAM.size > 1),
        "engine": f"{agent.engine.name} ({agent.engine.reason})",
        "backend": f"{agent.collector.envs.name} ({agent.collector.envs.reason})",
        "run folder": str(folder),
        "watch with": f"tensorboard --logdir {shlex.quote(str(folder))}",
        "and open": "http://localhost:6006/#custom_scalars",
    }
    return {name: text for name, text in lines.items() if text}


def run_facts(agent: "PPO") -> dict[str, Any]:
    on_gpu = agent.device.type == "cuda"
    envs, acting = agent.collector.envs, agent.collector.actor.engine
    return {
        "versions": {
            "python": platform.python_version(),
            **{module.__name__: str(module.__version__) for module in (ppo, torch, np, gymnasium)},
        },
        "hardware": {
            "platform": platform.platform(),
            "cpus": usable_cpus(),
            "ranks": TEAM.size,
            "threads": agent.hardware.threads,
            "gpu": torch.cuda.get_device_name(agent.device) if on_gpu else None,
        },
        "device": {"name": str(agent.device), "reason": agent.hardware.reason},
        "engine": {"name": agent.engine.name, "reason": agent.engine.reason},
        "acting_engine": {"name": acting.name, "reason": acting.reason},
        "backend": {"name": envs.name, "reason": envs.reason},
    }


def _describe_space(space: Space) -> str:
    if (layout := Layout(space)).nested:
        return "; ".join(f"{name}: {_describe_space(part)}" for name, part in layout.parts.items())
    if is_text(space):
        return "text"
    return f"Box {space.shape} {space.dtype}" if isinstance(space, spaces.Box) else str(space)


def _describe_layers(layers: list[int | ConvLayer]) -> str:
    names = (
        str(each)
        if isinstance(each, int)
        else f"conv {each.out_channels}/{each.kernel_size}/{each.stride}"
        for each in layers
    )
    return f"[{', '.join(names)}]"


def _describe_network(agent: "PPO") -> str:
    sizes = agent.config.network
    if type(agent.network) is not ActorCritic:
        shape = type(agent.network).__name__
    elif sizes.shared:
        shape = f"shared {_describe_layers(sizes.policy)}, {sizes.activation}"
    else:
        value = sizes.policy if sizes.value is None else sizes.value
        policy_text, value_text = map(_describe_layers, (sizes.policy, value))
        shape = f"policy {policy_text}, value {value_text}, {sizes.activation}"
    if sizes.memory is not None:
        shape += f", {sizes.memory} {sizes.memory_size}"
    return f"{shape}; {sum(each.numel() for each in agent.network.parameters()):,} parameters"
