"""Copying an SB3 model's weights into a policy, so that both compute the same function.

Where the two prepare their inputs or scale their actions differently, the difference is linear, and
is folded into the first or the last layer.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from ppo.importing.blueprint import Blueprint
from ppo.importing.inputs import is_sb3_image, model_parts
from ppo.importing.sb3_files import Moments, SavedModel
from ppo.policy.encoders.nature_cnn import NatureCNN
from ppo.policy.heads import GaussianHead
from ppo.policy.normalizers import RewardScaler, RunningMoments
from ppo.policy.policy import Policy
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.kinds import choices, is_byte_image

Tensor = torch.Tensor


class _Columns(NamedTuple):
    """For each input of SB3's first dense layer: it is `scale` times our input number `place`."""

    place: Tensor
    scale: Tensor


@torch.no_grad()
def copy_model(blueprint: Blueprint, policy: Policy, rewards: RewardScaler) -> None:
    """Give a policy of the blueprint's shape the model's weights and normaliser."""
    _copy_normalizer(blueprint, policy, rewards)
    model, network = blueprint.model, policy.network
    columns = _all_columns(blueprint, policy)
    head = network.action_head
    roles = {
        "policy": (network.encoder, network.policy_body, "action_net", next(head.children())),
        "value": (network.value_encoder, network.value_body, "value_net", network.value_head),
    }
    for role, (encoder, body, head_name, last_layer) in roles.items():
        _copy_cnns(blueprint, policy, role, network.encoder if encoder is None else encoder)
        ends = [model.weights[f"{head_name}.{kind}"] for kind in ("weight", "bias")]
        chain = [tensor.double() for tensor in (*blueprint.dense(role), *ends)]
        chain[0] = _on_our_inputs(chain[0], columns)
        if role == "policy" and isinstance(head, GaussianHead):
            chain[-2:] = _to_raw_actions(chain[-2], chain[-1], policy)
        layers = network.policy_body if body is None else body
        _copy_all(chain, [*layers.parameters(), *last_layer.parameters()])
    if isinstance(head, GaussianHead) and not model.data.get("use_sde"):
        _copy_all([raw_log_std(model, policy.decode)], [head.log_std])


def raw_log_std(model: SavedModel, decode: ActionDecoder) -> Tensor:
    """Return the model's log std in our unit, which is half of each action's range."""
    return model.weights["log_std"].double() - _action_scale(decode)[1].log()


def _copy_all(sources: Iterable[Tensor], targets: Iterable[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if source.shape != target.shape:
            raise ValueError(f"weights of shape {tuple(source.shape)} do not fit its spaces")
        target.copy_(source)


def _action_scale(decode: ActionDecoder) -> tuple[Tensor, Tensor]:
    """Return the middle and the half range of each Box action; 1 for one that has no range."""
    middle, half = decode.box_scale()
    return middle.cpu().flatten(), torch.where(half > 0, half, 1).cpu().flatten()


def _to_raw_actions(weight: Tensor, bias: Tensor, policy: Policy) -> list[Tensor]:
    """SB3 acts in the env's units, and we in [-1, 1]. Squashed actions are scaled alike."""
    if policy.config.ppo.distribution == "squashed":
        return [weight, bias]
    middle, half_range = _action_scale(policy.decode)
    return [weight / half_range[:, None], (bias - middle) / half_range]


def _on_our_inputs(weight: Tensor, columns: _Columns) -> Tensor:
    ours = torch.empty_like(weight)
    ours[:, columns.place] = weight * columns.scale
    return ours


def _all_columns(blueprint: Blueprint, policy: Policy) -> _Columns:
    """Join the parts' columns. SB3 has them in the order of its space, and we by their names."""
    by_part = {part: _columns_of(blueprint, policy, part) for part in blueprint.arrangements}
    offset = 0
    for part in policy.layout.parts:
        by_part[part].place.add_(offset)
        offset += len(by_part[part].place)
    return _Columns(*map(torch.cat, zip(*by_part.values(), strict=True)))


def _columns_of(blueprint: Blueprint, policy: Policy, part: str) -> _Columns:
    if cnn := blueprint.cnn("policy", part):
        place, factor = torch.arange(len(cnn[-1])), 1.0
    elif choices(policy.layout.parts[part]):  # which both encode as one-hot vectors
        place, factor = torch.arange(policy.preprocessor.parts[part].size), 1.0
    else:
        place = torch.from_numpy(blueprint.arrangements[part].places().flatten())
        factor = _byte_factor(blueprint.model, policy, part)
    return _Columns(place, torch.full(place.shape, factor, dtype=torch.float64))


def _byte_factor(model: SavedModel, policy: Policy, part: str) -> float:
    """Return SB3's input over ours, for the same observation.

    SB3 divides its images by 255. We divide any array of bytes by its upper bound.
    """
    space, factor = policy.preprocessor.layout.parts[part], 1.0
    if isinstance(space, spaces.Box) and is_byte_image(space):
        factor *= max(int(space.high.max()), 1)
    if is_sb3_image(model_parts(model)[part]) and model.policy_kwargs.get("normalize_images", True):
        factor /= 255
    return factor


def _copy_cnns(blueprint: Blueprint, policy: Policy, role: str, encoder: torch.nn.Module) -> None:
    parts = [part for part in policy.layout.parts if blueprint.cnn(role, part)]
    modules = [module for module in encoder.modules() if isinstance(module, NatureCNN)]
    for part, module in zip(parts, modules, strict=True):
        first, *rest = blueprint.cnn(role, part)
        first = first * _byte_factor(blueprint.model, policy, part)
        _copy_all([first, *rest], module.parameters())


def _copy_normalizer(blueprint: Blueprint, policy: Policy, rewards: RewardScaler) -> None:
    for part, moments in blueprint.moments.items():
        if blueprint.normalizes_stacks:
            arrangement = blueprint.arrangements[part]
            order = arrangement.places().flatten().argsort()
            order = order.reshape(arrangement.frames, *arrangement.frame_shape)
            mean, variance = moments.mean.flatten()[order], moments.variance.flatten()[order]
            moments = Moments(mean, variance, moments.samples)
        _copy_moments(moments, policy.part_normalizers[part])
    if blueprint.normalizer is not None and (returns := blueprint.normalizer.returns) is not None:
        _copy_moments(returns, rewards.moments)
        policy.reward_scales = {"": math.sqrt(returns.variance + blueprint.normalizer.epsilon)}


def _copy_moments(source: Moments, target: RunningMoments) -> None:
    moments = {"mean": source.mean, "variance": source.variance, "count": source.samples}
    target.load_state_dict({name: torch.tensor(np.array(x)) for name, x in moments.items()})
