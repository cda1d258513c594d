"""Showing that an exported file acts as the loaded policy does."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array
from ppo.errors import PPOError
from ppo.exporting.formats import Runner
from ppo.exporting.standalone import StandalonePolicy
from ppo.policy.policy import Policy
from ppo.spaces.actions import is_bounded
from ppo.spaces.layout import is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.part_preprocessors import Symbols, Tokens

_BATCHES, _STEPS = (1, 5, 16), 12
_TOLERANCE = 1e-3  # of an action's range, or of its size where it has none
_TIES = 0.01  # the share of discrete actions that rounding may tip the other way


def verify(module: StandalonePolicy, run: Runner, policy: Policy) -> int:
    """Raise PPOError unless the exported file that `run` runs acts as `policy` does.

    Both play random observations, over the ends of episodes. Returns the number of observations.
    """
    generator = np.random.default_rng(0)
    differing: dict[str, list[bool]] = {name: [] for name in policy.decode.layout.parts}
    for count in _BATCHES:
        player, inputs = policy.fork(), module.blank_inputs(count)
        for _ in range(_STEPS):
            batch, masks = _random_step(policy, count, generator)
            inputs |= module.observation_inputs(batch)
            if module.takes_mask:
                inputs["mask"] = torch.as_tensor(masks)
            outputs = dict(zip(module.output_names, map(torch.as_tensor, run(inputs)), strict=True))
            expected = arrays.named(player.act_on_batch(batch, masks, deterministic=True))
            for (name, space), output in zip(
                policy.decode.layout.parts.items(), module.action_names, strict=True
            ):
                if module.float32 and expected[name].dtype == np.float64:
                    expected[name] = expected[name].astype(np.float32)
                differing[name] += _differences(outputs[output].numpy(), expected[name], space)
            inputs |= {name: outputs[f"next_{name}"] for name in module.state_names}
            if module.state_names:
                inputs["started"] = torch.as_tensor(generator.random(count) < 0.2)
                player.reset(inputs["started"])
    for name, flags in differing.items():
        is_discrete = np.dtype(policy.decode.layout.parts[name].dtype).kind != "f"
        allowed_share = _TIES if is_discrete else 0
        if np.mean(flags) > allowed_share:
            advice = (
                " float32 may be too coarse, as for an observation that is far larger than its "
                "changes. Subtract its offset in the env, or export with float64."
            )
            raise PPOError(
                f"The exported policy acts differently from load_policy on {sum(flags)} of "
                f"{len(flags)} random observations, so no file was written."
                f"{advice if module.float32 else ''}"
            )
    return sum(_BATCHES) * _STEPS


def _differences(found: Any, expected: Any, space: Any) -> list[bool]:
    """Return, for each action of a batch, whether it is too far from the expected one."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return [True] * len(expected)
    allowed = 0.0
    if expected.dtype.kind == "f":
        span = space.high.astype(float) - space.low
        allowed = _TOLERANCE * np.minimum(span, np.maximum(abs(expected), 1))
    close = abs(found.astype(float) - expected) <= allowed
    return list(~close.reshape(len(close), -1).all(1))


def _random_step(policy: Policy, count: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Draw packed observations, and masks if the policy was trained with them."""
    source, form = policy.config.env.action_mask, policy.mask_format
    masks = None
    if policy.config.env.is_masked:
        masks = generator.random((count, form.size)) < 0.5
        masks |= form.allows_nothing(masks)[:, None]
    parts, used = {}, 0
    for name, space in policy.layout.parts.items():
        parts[name] = _random_part(policy, name, count, generator)
        if masks is not None and source == "observation" and is_below(name, MASK_KEY):
            size = parts[name][0].size
            parts[name] = (
                masks[:, used : used + size].reshape(parts[name].shape).astype(space.dtype)
            )
            used += size
    if (seat := policy.seat) is not None and seat.knows_identity:
        own = {name: parts[whole] for name, whole in seat.names_in_whole.items()}
        if seat.appends_identity:
            own[""] = own[""][:, : -len(seat.agents)]
        identities = np.full(count, policy.identity)
        parts |= arrays.named(seat.extend(seat.own_layout.pack(own), identities))
    return policy.layout.pack(parts), masks


def _random_part(policy: Policy, name: str, count: int, generator: np.random.Generator) -> Any:
    """Draw a batch of one part of the observation."""
    part, space = policy.preprocessor.parts[name], copy.deepcopy(policy.layout.parts[name])
    shape = (count, *(space.shape or ()))
    if isinstance(part, Tokens):
        known = part.vocabulary.tokens[3:]  # after [PAD], [UNK] and [MASK]
        if not known:
            return np.array([part.write([])] * count, object)
        lengths = generator.integers(part.size + 1, size=count)
        texts = [[known[i] for i in generator.integers(len(known), size=n)] for n in lengths]
        return np.array([part.write(tokens) for tokens in texts], object)
    if isinstance(part, Symbols):
        return generator.integers(part.symbols, size=shape, dtype=np.uint8)
    normalizer = policy.part_normalizers.get(name)
    if (
        normalizer is not None
        and isinstance(space, spaces.Box)
        and normalizer.mean.shape == space.shape
    ):
        # Like those seen in training: samples of a wide space would all be clipped alike.
        values = generator.normal(normalizer.mean.numpy(), normalizer.std.numpy(), shape)
        return values.clip(space.low, space.high).astype(space.dtype)
    space.seed(int(generator.integers(2**31)))
    if (
        isinstance(space, spaces.Box)
        and np.dtype(space.dtype).kind == "f"
        and not is_bounded(space)
    ):
        return generator.normal(size=shape).clip(space.low, space.high).astype(space.dtype)
    return np.array([space.sample() for _ in range(count)], space.dtype)
