"""The memory of a rollout, which footprint.py estimates beforehand."""

import torch

from ppo import arrays
from ppo.envs.backend import Backend
from ppo.rollout.actor import Actor
from ppo.rollout.buffer import Rollout


def allocate_rollout(time: int, actor: Actor, envs: Backend) -> Rollout:
    """What the actor gives lies on its device, and what the envs give on theirs."""
    decode = actor.policy.decode
    states, memory = actor.peek(), actor.remembered()
    timeline = arrays.each(lambda part: part.new_zeros((time + 1, *part.shape)), states)
    normalizing = actor.policy.normalizer is not None

    def observations(stored: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
        changed = frames.dtype != stored.dtype or (normalizing and frames.is_floating_point())
        return frames.new_empty((time, *frames.shape)) if changed else stored[:-1, :, -1]

    shape = (time, envs.num_envs)
    flags = torch.empty(shape, dtype=torch.bool, device=envs.device)
    return Rollout(
        observations=arrays.each(observations, timeline, actor.frames),
        timeline=timeline,
        actions=torch.empty(shape + decode.raw_shape, dtype=decode.raw_dtype, device=actor.device),
        rewards=torch.empty_like(flags, dtype=torch.float32),
        terminated=torch.empty_like(flags),
        truncated=torch.empty_like(flags),
        valid=flags,
        steps=torch.empty_like(flags, dtype=torch.int64),
        final_states=states[:0],
        masks=None if actor.masks is None else actor.masks.new_empty((time, *actor.masks.shape)),
        memory=None if memory is None else memory.new_empty((time + 1, *memory.shape)),
    )
