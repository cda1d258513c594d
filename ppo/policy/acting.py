"""The acting step, which training, evaluation, `load_policy` and export all share.

It is a pure function of tensors: each caller keeps the `Past` in its own way, and decides how to
draw an action from the distribution.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.policy.distributions import Distribution
from ppo.policy.network import ActorCritic

Tensor = torch.Tensor


class Past(NamedTuple):
    """What a policy carries from one step to the next."""

    stack: Array  # [env, frame, ...]: the latest raw frames. None if a state is a single frame
    memory: Tensor | None  # [env, size]. None if the network has no memory


class StepResult(NamedTuple):
    """What one acting step computes."""

    distribution: Distribution  # over the legal actions
    states: Array  # [env, frame, ...], as the network received them
    memory: Tensor | None  # [env, size], as the network received it
    past: Past  # for the next step


def acting_step(
    network: ActorCritic,
    to_states: Callable[[Array], Array],
    frames: Array,
    started: Tensor | None,
    masks: Tensor | None,
    past: Past,
    critic: bool = False,
    padding: Array = None,
) -> StepResult:
    """Stack and normalise each env's newest frame, and run the policy on the result.

    `frames` is [env, ...], and `to_states` normalises a stack. `started`, [env], marks the envs
    that begin an episode and so forget their past; None marks none. With `critic`, the critic's
    memory is stepped too. `padding` is as in `push_frame`.
    """
    stack = push_frame(past.stack, frames, started, padding)
    memory = clear_memory(past.memory, started)
    states = to_states(stack)
    distribution, next_memory = network.decide(states, masks, memory, critic=critic)
    next_stack = None if past.stack is None else stack
    return StepResult(distribution, states, memory, Past(next_stack, next_memory))


def push_frame(
    stack: Array, frames: Array, started: Tensor | None = None, padding: Array = None
) -> Array:
    """Return a stack that drops its oldest frame and ends with `frames`.

    Where an env has `started` an episode, `padding` stands in for the missing past, or else its
    first frame does. Without a `stack`, the result is a view of `frames` as a stack of one. Parts
    that `frames` lacks are dropped.
    """
    if stack is None:
        return arrays.each(_as_stack, frames)
    return arrays.each(
        lambda new, old, pad: _push_part(old, _as_stack(new), started, _as_stack(pad)),
        frames,
        stack,
        frames if padding is None else padding,
    )


def clear_memory(memory: Tensor | None, started: Tensor | None) -> Tensor | None:
    """Return the memory with zeros for the envs that have `started` an episode."""
    if memory is None or started is None:
        return memory
    return memory.masked_fill(started.to(memory.device).unsqueeze(1), 0)


def widen_past(past: Past, blank: Past) -> Past:
    """Return a past that was kept for the policy alone, with `blank`'s room for the critic's."""
    stack, memory = past
    if isinstance(stack, ArrayDict):
        stack = ArrayDict(blank.stack.parts | stack.parts)
    if memory is not None and blank.memory is not None:
        memory = torch.cat([memory, blank.memory[:, memory.shape[1] :]], dim=1)
    return Past(stack, memory)


def _as_stack(frames: Tensor) -> Tensor:
    return frames.unsqueeze(1)


def _push_part(stack: Tensor, newest: Tensor, started: Tensor | None, padding: Tensor) -> Tensor:
    if stack.shape[1] == 1:
        return newest
    kept = stack[:, 1:]
    if started is not None:
        kept = torch.where(started.view(-1, *[1] * (stack.ndim - 1)), padding, kept)
    return torch.cat([kept, newest], dim=1)
