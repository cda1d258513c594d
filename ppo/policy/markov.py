"""Markov states: the last few observations of each env."""

import torch


def start_stack(frames: torch.Tensor, length: int) -> torch.Tensor:
    """[env, ...] to [env, length, ...]. An episode's first frame stands in for its missing past."""
    return frames.unsqueeze(1).expand(-1, length, *frames.shape[1:])


def push_frame(
    stack: torch.Tensor, frames: torch.Tensor, started: torch.Tensor | None = None
) -> torch.Tensor:
    """A new stack that ends with `frames`. Envs that `started` an episode keep no earlier frame."""
    newest = frames.unsqueeze(1)
    if stack.shape[1] == 1:
        return newest
    past = stack[:, 1:]
    if started is not None:
        past = torch.where(started.view(-1, *[1] * (stack.ndim - 1)), newest, past)
    return torch.cat([past, newest], dim=1)
