"""Trying out the action head of a subclass, before anything relies on it."""

from typing import Any, cast

import torch
from torch import nn

from ppo.errors import ConfigError, PPOError
from ppo.policy import distributions
from ppo.policy.encoders.stock import NestedEncoder, entity_sizes_of
from ppo.policy.heads import run_head, takes_entities
from ppo.policy.spec import NetworkSpec
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.kinds import Space
from ppo.spaces.layout import Layout
from ppo.spaces.mask_format import MaskFormat

_TRIAL_BATCH = 3


@torch.no_grad()
def check_head(head: Any, method: str, encoder: nn.Module, width: int, spec: NetworkSpec) -> None:
    """Run the head that `method` built on blank features, and raise unless it fits the actions."""
    if not isinstance(head, nn.Module):
        raise PPOError(f"{method} must return an nn.Module, not a {type(head).__name__}.")
    entities = None
    if takes_entities(head):
        if not entity_sizes_of(encoder):
            raise ConfigError(
                f"the head from {method} takes `entities`, but no part that the policy reads has "
                "an encoder that gives them, such as ppo:SetEncoder",
                "network.encoders",
            )
        states = spec.preprocessor.blank(_TRIAL_BATCH, spec.config.env.markov_length)
        _, entities = cast(NestedEncoder, encoder).encode(states, with_entities=True)
    result = run_head(head.eval(), torch.zeros(_TRIAL_BATCH, width), entities)
    if problem := _misfit(result, _TRIAL_BATCH, spec.action_space, spec.config.env.is_masked):
        raise PPOError(f"The head from {method} {problem}.")


def _misfit(result: Any, count: int, space: Space, is_masked: bool) -> str | None:
    """Say why a head's result for `count` states cannot serve an action space, or return None."""
    if not isinstance(result, distributions.Distribution):
        kind = f"{type(result).__module__}.{type(result).__qualname__}"
        return f"must return a ppo.Distribution, such as ppo.Categorical(logits), not a {kind}"
    name = type(result).__name__
    if isinstance(result, distributions.Joint):
        parts = Layout(space).parts
        if list(result.parts) != list(parts):
            return f"returned the parts {list(result.parts)}, but {space} has {list(parts)}"
        for key, part in parts.items():
            if problem := _misfit(result.parts[key], count, part, is_masked):
                return f"{problem} (in the part {key!r})"
        return None
    decoder, mode = ActionDecoder(space), result.mode
    wanted = (count, *decoder.raw_shape)
    if mode.shape != wanted or mode.is_floating_point() != decoder.raw_dtype.is_floating_point:
        return (
            f"returned a {name} whose actions for {count} states are {mode.dtype} "
            f"{list(mode.shape)}, but {space} needs {decoder.raw_dtype} {list(wanted)}"
        )
    values = MaskFormat(space).size
    if result.mask_size != values and (result.mask_size or is_masked):
        return f"returned a {name} with a mask_size of {result.mask_size}, but {space} has {values}"
    if is_masked and values and type(result).masked is distributions.Distribution.masked:
        return f"returned a {name} that would ignore the env's masks. Give it a masked() method"
    for method, numbers in ("log_prob", result.log_prob(mode)), ("entropy", result.entropy()):
        if numbers.shape != (count,):
            return f"returned a {name} whose {method}() is {list(numbers.shape)}, not [{count}]"
    return None
