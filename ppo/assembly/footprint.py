"""Refusing a rollout that cannot fit in memory, before any of it is allocated."""

import math

import torch

from ppo.assembly.hardware import Hardware
from ppo.config.keys import Config
from ppo.errors import ConfigError
from ppo.policy.memory import CELLS
from ppo.policy.spec import NetworkSpec
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.mask_format import MaskFormat
from ppo.system.machine import local_ranks, usable_memory

_SCALARS = 80  # bytes per sample: its reward, flags, value, advantage and the like
_INDEX = 16  # bytes per sample and epoch, for the minibatches' order
_UPLOADED_ROLLOUTS = 3  # the new one, the last one, and the samples that the engine reads
_COPIES_IN_A_GAME = 3  # the log of the turns, the rollout, and the samples that the engine reads


def check_rollout_fits(
    config: Config, ranks: int, spec: NetworkSpec | None = None, hardware: Hardware | None = None
) -> None:
    """Raise ConfigError if the rollout would not fit in the machine's memory, or in the GPU's.

    Without `spec`, when no env has been built yet, the observations count as nothing.
    """
    per_sample = _SCALARS + _INDEX * config.ppo.epochs + (sample_bytes(spec) if spec else 0)
    needed = per_sample * config.rollout_size // ranks
    if spec is not None and spec.seat is not None:
        needed *= len(spec.seat.agents) * _COPIES_IN_A_GAME
    available, place = usable_memory(), "this process"
    if hardware is not None and hardware.device.type == "cuda":
        available, place = _free_gpu_memory(hardware.device), str(hardware.device)
        if hardware.acting_device != hardware.device:
            needed *= _UPLOADED_ROLLOUTS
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


def _free_gpu_memory(device: torch.device) -> int:
    """Return the bytes that neither a simulator nor another program holds."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def sample_bytes(spec: NetworkSpec) -> int:
    """Return the bytes that one sample's observation, state, action, masks and memory take.

    This is what `allocate_rollout` allocates, plus the second copy of the last three that
    `Rollout.score` holds.
    """
    config, float_size = spec.config, torch.float32.itemsize
    states = 0
    for name, part in spec.preprocessor.parts.items():
        numbers, frames = math.prod(part.stored_shape), config.env.markov_length
        if name in spec.converted_parts:  # the raw observation is kept beside its state
            states += numbers * (frames * float_size + part.dtype.itemsize)
        else:
            states += numbers * frames * part.dtype.itemsize
    decoder = ActionDecoder(spec.action_space)
    actions = sum(decoder.sizes) * decoder.raw_dtype.itemsize
    masks = MaskFormat(spec.action_space).size if config.env.is_masked else 0
    memory = 0
    if (kind := config.network.memory) is not None:
        cells = 1 if config.network.shared else 2
        memory = cells * CELLS[kind].state_size(config.network.memory_size) * float_size
    return states + 2 * (actions + masks + memory)
