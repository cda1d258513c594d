"""A look at a new policy beside the first observations of its envs."""

from gymnasium import spaces
from torch import nn

from ppo import arrays
from ppo.arrays import Array
from ppo.assembly.reloading import require_state_unread, warn_of_unsaved_tensors
from ppo.config.defaults.nature_cnn import LEAST_NATURE_SIDE
from ppo.config.keys import ConvLayer
from ppo.errors import warn
from ppo.policy import heads
from ppo.policy.encoders.branch import BranchEncoder
from ppo.policy.encoders.stock import NestedEncoder
from ppo.policy.network import ActorCritic, overrides_action_head
from ppo.policy.policy import Policy
from ppo.spaces.bounds import warn_of_wide_bounds
from ppo.spaces.byte_watch import ByteWatch
from ppo.spaces.part_preprocessors import Numbers, Part, Pixels

_MANY_WEIGHTS = 1_000_000  # that read one part's cells directly
_HUGE_LAYER = 30_000_000  # weights; the Nature CNN's largest layer on raw Atari frames has 11.5M
_BRIGHT = 32  # far above the 1 that a network expects


def take_first_look(policy: Policy, observations: Array) -> None:
    """Tell the normalisers the observations' units, and warn of inputs that may be misread."""
    frames = arrays.named(policy.to_frames(observations))
    for name, normalizer in policy.part_normalizers.items():
        normalizer.guess_epsilon(frames[name])
    if policy.config.origin.resuming:  # it has had its warnings, and its policy cannot change
        return
    warn_of_wide_bounds(policy.action_space, policy.config)
    _warn_of_dense_images(policy.network)
    _watch_bytes(policy, observations)
    _warn_of_unused_head(policy.network)
    warn_of_unsaved_tensors(policy.network)
    if policy.network.has_own_forward and policy.seat is not None:
        require_state_unread(policy)
    _warn_of_unscaled_branches(policy.network, frames)
    scaled_elsewhere = {*policy.part_normalizers, *policy.network.spec.encoded_parts}
    for name, part in _parts_read(policy.network).items():
        is_raw = isinstance(part, Numbers) and name not in scaled_elsewhere
        if is_raw and part.image and (largest := float(frames[name].max())) > _BRIGHT:
            warn(
                f"{_describe(name, part)} holds values up to {largest:g}, which the network gets "
                "unscaled. Set ppo.normalize_observations=true, or declare it as uint8."
            )


def _warn_of_unused_head(network: ActorCritic) -> None:
    """Warn of a `build_action_head` that was not called, if the head is still the stock one."""
    method = type(network).build_action_head
    if method is ActorCritic.build_action_head or overrides_action_head(network):
        return
    if callable(method) and type(network.action_head).__module__ == heads.__name__:
        warn(
            f"ppo does not call {type(network).__name__}.build_action_head. To replace the action "
            "head, define it as build_action_head(self, entity_sizes)."
        )


def _warn_of_unscaled_branches(network: ActorCritic, frames: dict[str, Array]) -> None:
    """Warn of large numbers that go to one of ppo's encoders. The user's own may scale them."""
    encoders = [module for module in network.modules() if isinstance(module, BranchEncoder)]
    shipped = {name for each in encoders if each.is_shipped for name in each.branch.names}
    for name, part in _parts_read(network).items():
        is_raw = name in shipped and isinstance(part, Numbers)
        if is_raw and (largest := float(frames[name].abs().max())) > _BRIGHT:
            warn(
                f"{_describe(name, part)} holds values of size {largest:g}, and a part in "
                "network.encoders is not normalised. Scale it to about 1 in the env or a wrapper."
            )


def _watch_bytes(policy: Policy, observations: Array) -> None:
    """Let the policy watch the byte images that the first observations leave in doubt."""
    images = {
        name: space
        for name, part in _parts_read(policy.network).items()
        if isinstance(part, Pixels) and isinstance(space := policy.layout.parts[name], spaces.Box)
    }
    watch = ByteWatch(images)
    watch.see(policy.preprocessor.store(observations))
    policy.byte_watch = None if watch.is_done else watch


def _warn_of_dense_images(network: ActorCritic) -> None:
    """Warn where dense layers spend a great many weights on the cells of an image."""
    kind, config = type(network), network.spec.config
    if kind.build_body is not ActorCritic.build_body or network.has_own_forward:
        return
    for name, part in _parts_read(network).items():
        weights = part.size * config.env.markov_length * _dense_readers(network, name)
        if len(part.shape) < 2 or not weights or name in network.spec.encoded_parts:
            continue
        is_large_matrix = len(part.shape) == 2 and min(part.shape) >= LEAST_NATURE_SIDE
        by_default = "policy" not in config.network.model_fields_set
        if weights >= _MANY_WEIGHTS or (is_large_matrix and by_default):
            declare = "" if part.image else " If it is a picture, give it a channel axis."
            warn(
                f"{_describe(name, part)} is read by dense layers, with {weights:,} weights for "
                f"its cells alone. network.policy takes conv layers, and has them by default for "
                f"images of {LEAST_NATURE_SIDE} pixels a side or more.{declare}"
            )
    modules = list(network.modules())
    largest = max(module.weight.numel() for module in modules if isinstance(module, nn.Linear))
    if largest >= _HUGE_LAYER and any(isinstance(module, nn.Conv2d) for module in modules):
        where = "their encoder" if config.network.encoders else "network.policy"
        warn(
            f"A dense layer after the conv layers has {largest:,} weights. Shrink the images with "
            f"env.resize, or add conv layers to {where}."
        )


def _dense_readers(network: ActorCritic, name: str) -> int:
    """Count the units of first dense layers that read a part without conv layers before them."""
    sizes, units = network.spec.config.network, 0
    trunks = [("policy", network.encoder, sizes.policy)]
    if not sizes.shared:
        layers = sizes.policy if sizes.value is None else sizes.value
        trunks.append(("value", network.value_encoder or network.encoder, layers))
    for role, encoder, layers in trunks:
        convolved = any(isinstance(layer, ConvLayer) for layer in layers)
        if isinstance(encoder, NestedEncoder):
            convolved = name in encoder.convolved
        if name in network.spec.parts_seen_by(role) and not convolved:
            units += next((layer for layer in layers if isinstance(layer, int)), 0)
    return units


def _parts_read(network: ActorCritic) -> dict[str, Part]:
    spec = network.spec
    names = [*spec.parts_seen_by("policy"), *spec.parts_seen_by("value")]
    return {name: spec.preprocessor.parts[name] for name in names}


def _describe(name: str, part: Part) -> str:
    return f"The observation{f' {name!r}' if name else ''} of shape {part.stored_shape}"
