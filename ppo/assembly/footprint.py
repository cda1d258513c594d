"""Refusing a rollout that cannot fit in memory, before any of it is allocated."""

import math

import numpy as np
import torch

from ppo import arrays
from ppo.config.keys import Config
from ppo.errors import ConfigError
from ppo.policy.spec import NetworkSpec
from ppo.spaces.actions import raw_size
from ppo.spaces.mask_format import MaskFormat
from ppo.system.machine import local_ranks, usable_memory

_SCALARS = 80  # bytes per sample: its reward, flags, value, advantage and the like
_INDEX = 16  # bytes per sample and epoch, for the minibatches' order


def check_rollout_fits(
    config: Config, ranks: int, spec: NetworkSpec | None = None, device: torch.device | None = None
) -> None:
    """Raise ConfigError if the rollout would not fit in the machine's memory, or in the GPU's.

    Without `spec`, when no env has been built yet, the observations count as nothing.
    """
    per_sample = _SCALARS + _INDEX * config.ppo.epochs + (_sample_bytes(spec) if spec else 0)
    needed = per_sample * config.rollout_size // ranks
    available, place = usable_memory(), "this process"
    if device is not None and device.type == "cuda":
        available, place = torch.cuda.get_device_properties(device).total_memory, str(device)
    elif available is not None:
        available //= local_ranks()  # each of which holds a rollout of its own
    if available is None or needed <= available:
        return
    keys = ["env.num_envs", "ppo.rollout_steps"]
    if config.env.markov_length > 1:
        keys.append("env.markov_length")
    if 2 * _INDEX * config.ppo.epochs > per_sample > 1000:  # the order is most of a large sample
        keys.append("ppo.epochs")
    raise ConfigError(
        f"a rollout of {config.env.num_envs:,} envs x {config.ppo.rollout_steps:,} steps needs "
        f"{'about' if spec else 'at least'} {needed / 1e9:,.1f} GB, and {place} can have "
        f"{available / 1e9:,.1f} GB. Lower {' or '.join(keys)}, or make the observations smaller "
        "(for images: env.resize, env.grayscale)",
        "ppo.rollout_steps",
    )


def _sample_bytes(spec: NetworkSpec) -> int:
    """Estimate the bytes that one sample's state, action, masks and memory take."""
    config, total = spec.config, 0
    for frame in arrays.named(spec.preprocessor.blank(0)).values():
        numbers, floats = math.prod(frame.shape[1:]), frame.is_floating_point()
        total += numbers * (4 if floats else frame.element_size()) * config.env.markov_length
        if frame.dtype == torch.float64 or (floats and config.ppo.normalize_observations):
            total += numbers * frame.element_size()  # the raw observation is kept beside it
    masks = MaskFormat(spec.action_space)
    total += np.dtype(np.int64).itemsize * sum(map(raw_size, masks.layout.parts.values()))
    if config.env.is_masked:
        total += 2 * masks.size
    if config.network.memory is not None:  # before and after each step, in float32
        states = (2 if config.network.memory == "lstm" else 1) * (1 if config.network.shared else 2)
        total += 8 * states * config.network.memory_size
    return total
