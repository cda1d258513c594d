"""Descriptions of a run: the header for people, and the facts for run.json."""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from ppo import __version__
from ppo.assembly.parts import Parts
from ppo.config.agent_keys import AUTO
from ppo.config.keys import Config, ConvLayer
from ppo.engines.engine import Engine
from ppo.envs.games.casting import find_teams
from ppo.envs.games.lineup import lineup_of
from ppo.envs.mask_reader import PLACES
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Policy
from ppo.spaces.kinds import Space, is_normalizable, is_text
from ppo.spaces.layout import Layout
from ppo.spaces.privileged import privileged_keys
from ppo.system.machine import usable_cpus
from ppo.system.shell import shell_word

_EVAL_SOURCES = {"own": None, "training": "the training envs", "none": "none"}
_MOST_AGENTS_NAMED = 6


def header(parts: Parts, engine: Engine, folder: Path) -> dict[str, str]:
    """Return the lines that a run prints as it starts, by their labels."""
    ranks = parts.ranks.size
    env = parts.config.env
    lines = {
        "config": parts.config.origin.file,
        "agent": parts.config.agent,
        "env": f"{env.id} x {env.num_envs}",
        "eval env": _EVAL_SOURCES[parts.config.eval.source] or _describe_eval_env(parts.config),
        **_describe_game(parts),
        **{label: text for p in parts.policy.all_policies for label, text in _describe(p).items()},
        "critics": ", ".join(parts.config.ppo.critics),
        "pretrain": _describe_demonstrations(parts),
        "hand-over": _describe_handover(parts.policy, parts.new_env),
        "loggers": ", ".join(tracker.name for tracker in parts.trackers),
        "device": f"{parts.hardware.device} ({parts.hardware.reason})",
        "ranks": f"{ranks}, with {env.num_envs // ranks} envs each" if ranks > 1 else None,
        "engine": f"{engine.name} ({engine.reason})",
        "backend": f"{parts.collector.envs.name} ({parts.collector.envs.reason})",
        "run folder": str(folder),
        "watch with": f"tensorboard --logdir {shell_word(folder)}",
        "and open": "http://localhost:6006/#custom_scalars",
    }
    return {name: text for name, text in lines.items() if text}


def describe_resume(parts: Parts, steps: int, is_whole: bool) -> str:
    """Say where a run goes on, and how closely it will follow an unbroken one."""
    if not is_whole:
        return f"at step {steps:,}, inexactly"
    if parts.hardware.device.type == "cuda":
        return f"at step {steps:,}, with all its state (a GPU need not repeat bit for bit)"
    return f"at step {steps:,}, exactly"


def run_facts(parts: Parts, engine: Engine) -> dict[str, Any]:
    """Return what run.json says of the versions, the hardware, the engines and the backend."""
    envs, acting = parts.collector.envs, parts.collector.actor.engine
    return {
        "versions": {
            "python": platform.python_version(),
            "ppo": __version__,
            **{module.__name__: str(module.__version__) for module in (torch, np, gymnasium)},
        },
        "hardware": {
            "platform": platform.platform(),
            "cpus": usable_cpus(),
            "ranks": parts.ranks.size,
            "threads": parts.hardware.threads,
            "gpu": parts.hardware.gpu_name,
        },
        "device": {"name": str(parts.hardware.device), "reason": parts.hardware.reason},
        "engine": {"name": engine.name, "reason": engine.reason},
        "acting_engine": {"name": acting.name, "reason": acting.reason},
        "backend": {"name": envs.name, "reason": envs.reason},
    }


def _describe_game(parts: Parts) -> dict[str, str | None]:
    """Return the header's lines on a game's agents, and on whom they play against."""
    if (lineup := lineup_of(parts.collector.envs.action_space)) is None:
        return {}
    keys, evaluation = parts.config.env.agents, parts.config.eval
    how = "take turns" if lineup.takes_turns else "act at once"
    lines: dict[str, str | None] = {"agents": f"{_listed(lineup.agents)} {how}"}
    if keys.critic == "shared":
        state = "all observations" if lineup.state_space is None else "state()"
        lines["critic"] = f"shared: it reads {state}"
    if evaluation.has_opponent or keys.self_play is not None:
        lines["teams"] = " against ".join(map(_listed, find_teams(lineup, keys).values()))
    if (pool := keys.self_play) is not None:
        lines["self-play"] = (
            f"{1 - pool.latest_share:.0%} of the games against the latest {pool.snapshots} "
            f"snapshots, one every {pool.every:,} steps"
        )
    undecided = "none, since the first games were not seen to be zero-sum (eval.opponent)"
    return lines | {"opponent": undecided if evaluation.opponent == AUTO else evaluation.opponent}


def _listed(agents: Sequence[str]) -> str:
    if len(agents) <= _MOST_AGENTS_NAMED:
        return ", ".join(agents)
    return f"{agents[0]}, ..., {agents[-1]} ({len(agents)} agents)"


def _describe(policy: Policy) -> dict[str, str | None]:
    """Return the header's lines on one policy. With several, its name begins each label."""
    env, words, seat = policy.config.env, policy.vocabulary, policy.seat
    stack = f", stacks of {env.markov_length}" if env.markov_length > 1 else ""
    repeat = f", each played {env.action_repeat} times" if env.action_repeat > 1 else ""
    masks = f", masked by {PLACES[env.action_mask]}" if env.is_masked else ""
    shared = None
    if seat is not None and len(seat.agents) > 1:
        told = "told" if seat.knows_identity else "not told"
        shared = f"one for {_listed(seat.agents)}, {told} which it plays (env.agents.identity)"
    lines = {
        "policy": shared,
        "observations": _describe_space(policy.observation_space) + stack,
        "privileged": _describe_privileged(policy),
        "actions": _describe_space(policy.action_space) + repeat + masks,
        "vocabulary": None if words is None else f"{len(words):,} tokens",
        "encoders": _describe_encoders(policy.network),
        "network": _describe_network(policy.network),
    }
    prefix = "" if policy.player is None else f"{policy.player} "
    return {prefix + label: text for label, text in lines.items()}


def _describe_eval_env(config: Config) -> str:
    """Say how evaluation's env differs from the training env."""
    own = config.eval.env
    differences = [own.id, *(f"{name}={value!r:.40}" for name, value in own.kwargs.items())]
    if own.wrappers is not None:
        differences.append("its own wrappers")
    return ", ".join(filter(None, differences))


def _describe_demonstrations(parts: Parts) -> str | None:
    if (data := parts.demonstrations) is None:
        return None
    size = f"{len(data):,} steps in {len(data.episodes):,} episodes"
    lacks_masks = parts.config.env.is_masked and data.masks is None
    return f"{parts.config.pretrain.data}: {size}{', without action_masks' if lacks_masks else ''}"


def _describe_handover(policy: Policy, new_env: bool) -> str:
    keys, measures = policy.config.handover, []
    if new_env:
        rate = policy.config.initial_learning_rates[0]
        measures.append(f"run.init_from may be from another env, and the rate is {rate:g}")
    if keys.freeze_normalizer and policy.normalizer is not None:
        measures.append("the normaliser is frozen")
    if keys.critic_warmup:
        measures.append(f"only the critic learns up to step {keys.critic_warmup:,}")
    return "; ".join(measures)


def _describe_privileged(policy: Policy) -> str | None:
    """Say whether the policy reads the part of an observation that is meant for the critic."""
    keys = privileged_keys(policy.observation_space)
    if not keys:
        return None
    spec, names = policy.network.spec, ", ".join(keys)
    if not set(spec.parts_seen_by("policy")).isdisjoint(policy.layout.select(keys)):
        return f"{names}, which the policy reads too, so acting needs it (network.policy_keys)"
    if policy.network.has_own_forward:
        forward = f"{type(policy.network).__name__}.forward"
        return f"{names}, which the policy's encoder does not read; {forward} still gets it"
    return f"{names}, which the policy does not read (network.policy_keys)"


def _describe_space(space: Space) -> str:
    if (layout := Layout(space)).nested:
        return "; ".join(f"{name}: {_describe_space(part)}" for name, part in layout.parts.items())
    if is_text(space):
        return "text"
    return f"Box {space.shape} {space.dtype}" if isinstance(space, spaces.Box) else str(space)


def _describe_layers(layers: list[int | ConvLayer]) -> str:
    names = (
        str(layer)
        if isinstance(layer, int)
        else f"conv {layer.out_channels}/{layer.kernel_size}/{layer.stride}"
        for layer in layers
    )
    return f"[{', '.join(names)}]"


def _describe_encoders(network: ActorCritic) -> str:
    """Name each part's encoder, and say where it takes the place of the normaliser."""
    spec = network.spec
    parts = spec.preprocessor.layout.parts
    raw = {branch.name for n, branch in spec.encoded_parts.items() if is_normalizable(parts[n])}
    return "; ".join(
        f"{name}: {entry.id}{' (not normalised)' if name in raw else ''}"
        for name, entry in spec.config.network.encoders.items()
    )


def _describe_network(network: ActorCritic) -> str:
    sizes = network.spec.config.network
    if type(network) is not ActorCritic:
        shape = type(network).__name__
    elif sizes.shared:
        shape = f"shared {_describe_layers(sizes.policy)}, {sizes.activation}"
    else:
        value = sizes.policy if sizes.value is None else sizes.value
        policy_text, value_text = map(_describe_layers, (sizes.policy, value))
        shape = f"policy {policy_text}, value {value_text}, {sizes.activation}"
        if sizes.value_activation or sizes.value_layer_norm:
            own = sizes.value_activation or sizes.activation
            own_text = f"{own} with LayerNorm" if sizes.value_layer_norm else own
            shape = f"policy {policy_text} {sizes.activation}, value {value_text} {own_text}"
    if sizes.memory is not None:
        shape += f", {sizes.memory} {sizes.memory_size}"
    return f"{shape}; {sum(weight.numel() for weight in network.parameters()):,} parameters"
