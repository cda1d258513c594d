"""Markov states: the last few observations of each env."""

import torch

from ppo import arrays
from ppo.arrays import Array


def start_stack(frames: Array, length: int) -> Array:
    """[env, ...] to [env, length, ...]. An episode's first frame stands in for its missing past."""
    return arrays.each(lambda own: own.unsqueeze(1).expand(-1, length, *own.shape[1:]), frames)


def push_frame(stack: Array, frames: Array, started: torch.Tensor | None = None) -> Array:
    """A new stack that ends with `frames`. Envs that `started` an episode keep no earlier frame."""
    return arrays.each(lambda old, new: _push(old, new.unsqueeze(1), started), stack, frames)


def _push(stack: torch.Tensor, newest: torch.Tensor, started: torch.Tensor | None) -> torch.Tensor:
    if stack.shape[1] == 1:
        return newest
    past = stack[:, 1:]
    if started is not None:
        past = torch.where(started.view(-1, *[1] * (stack.ndim - 1)), newest, past)
    return torch.cat([past, newest], dim=1)
