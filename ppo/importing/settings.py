"""The config keys that describe an SB3 model and its training."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ppo.errors import ConfigError
from ppo.importing.blueprint import Blueprint
from ppo.importing.inputs import model_parts
from ppo.importing.pickles import floats_and_texts
from ppo.importing.sb3_files import SavedModel
from ppo.importing.support import activation_of
from ppo.importing.weights import raw_log_std
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.branches import WHOLE
from ppo.spaces.kinds import choices

# SB3's attributes that are one of our keys as they stand.
_SAME_MEANING = {
    "n_envs": "env.num_envs",
    "n_steps": "ppo.rollout_steps",
    "n_epochs": "ppo.epochs",
    "gamma": "ppo.gamma",
    "gae_lambda": "ppo.gae_lambda",
    "ent_coef": "ppo.entropy_coef",
    "vf_coef": "ppo.value_coef",
    "max_grad_norm": "ppo.max_grad_norm",
    "target_kl": "ppo.target_kl",
    "normalize_advantage": "ppo.normalize_advantages",
}
# Those that may be functions of the progress.
_SCHEDULES = {
    "learning_rate": "ppo.learning_rate",
    "clip_range": "ppo.clip",
    "clip_range_vf": "ppo.value_clip",
}
_CONSTANT_SCHEDULES = ("ConstantSchedule", "constant_fn.<locals>.func")
_NO_CLIP = float(np.finfo(np.float32).max)


def policy_keys(blueprint: Blueprint) -> dict[str, Any]:
    """Return the keys that give our policy the model's shape, by their dotted names."""
    model, normalizer = blueprint.model, blueprint.normalizer
    parts = model_parts(model)
    names = None if "" in parts else sorted(parts)
    counts = [count for part in parts.values() for _, count in choices(part)]
    keys = {
        "env.markov_length": blueprint.frames,
        "network.policy": blueprint.widths("policy"),
        "network.value": None if blueprint.shares_all else blueprint.widths("value"),
        "network.shared": blueprint.shares_all,
        "network.activation": activation_of(model.policy_kwargs),
        "network.value_activation": None,
        "network.value_layer_norm": False,
        "network.memory": None,
        "network.encoders": _encoders(blueprint),
        "network.policy_keys": names,
        "network.value_keys": names,
        "network.one_hot_limit": max([1024, *counts]),
        "network.image_symbols": 0,
        "ppo.normalize_observations": bool(blueprint.moments),
        "ppo.distribution": "squashed" if _is_squashed(model) else "gaussian",
        "ppo.normalize_each_frame": blueprint.normalizes_stacks,
    }
    if normalizer is not None and blueprint.moments:
        keys["ppo.normalized_keys"] = None if names is None else sorted(blueprint.moments)
        keys["ppo.observation_clip"] = min(normalizer.clip, _NO_CLIP)
        keys["ppo.observation_epsilon"] = normalizer.epsilon
    if blueprint.frames > 1:
        # VecFrameStack begins with zeros, which are the mean if it comes after VecNormalize.
        keys["env.markov_padding"] = "zeros" if blueprint.normalizes_stacks else "mean"
    return keys


def training_keys(blueprint: Blueprint) -> tuple[dict[str, Any], list[str]]:
    """Return the keys that say how the model was trained, and notes on what they leave out."""
    model, normalizer, notes = blueprint.model, blueprint.normalizer, []
    data = model.data
    keys = {key: data[name] for name, key in _SAME_MEANING.items() if _is_number(data.get(name))}
    keys["ppo.minibatch_size"] = min(data["batch_size"] or np.inf, data["n_envs"] * data["n_steps"])
    if _is_number(steps := data.get("_total_timesteps", 0)) and 1 <= steps < 2**63:
        keys["ppo.total_steps"] = int(steps)
    unread = [name for name in _SAME_MEANING if isinstance(data.get(name), dict)]
    for name, key in _SCHEDULES.items():
        if (value := _constant(model, name)) is not None:
            keys[key] = value
        elif data.get(name) is not None:
            unread.append(name)
    for name in unread:
        key = (_SAME_MEANING | _SCHEDULES)[name]
        notes.append(f"Its {name} is not a plain number, so {key} does not follow it.")
    keys["ppo.normalize_rewards"] = normalizer is not None and normalizer.returns is not None
    keys["ppo.recompute_advantages"] = False
    if not model.is_masked:
        keys["env.action_mask"] = "none"
    if data.get("use_sde"):
        every = data["sde_sample_freq"]
        keys["ppo.sde_steps"] = every if every > 0 else data["n_steps"]
        keys["ppo.std"] = {"decay_type": "trainable", "initial_value": 0.2}
        notes.append("Its gSDE noise is not carried over, and begins anew at ppo.std.")
    elif isinstance(model.action_space, spaces.Box):
        std = float(f"{raw_log_std(model, ActionDecoder(model.action_space)).exp().mean():.3g}")
        keys["ppo.std"] = {"decay_type": "trainable", "initial_value": std}
    if "optimizer_class" in model.policy_kwargs:
        notes.append("Its optimizer_class is not carried over: training goes on with Adam.")
    return keys, notes


def _encoders(blueprint: Blueprint) -> dict[str, Any]:
    encoders = {}
    for part, arrangement in blueprint.arrangements.items():
        if weights := blueprint.cnn("policy", part):
            if (is_first := arrangement.channels_first()) is None:
                raise ConfigError("it stacks images along a side, which cannot be converted")
            kwargs = {"width": len(weights[-1]), "channels_first": is_first}
            encoders[part or WHOLE] = {"id": "ppo:NatureCNN", "kwargs": kwargs}
    return encoders


def _is_squashed(model: SavedModel) -> bool:
    """Whether it squashes its actions, which SB3 does only with gSDE."""
    return bool(model.data.get("use_sde") and model.policy_kwargs.get("squash_output"))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and bool(np.isfinite(value))


def _constant(model: SavedModel, name: str) -> Any:
    """Return an attribute that is a number, or that SB3 has wrapped in a constant function."""
    if (pickled := model.pickle_of(name)) is None:
        return model.data.get(name)
    floats, texts = floats_and_texts(pickled)
    is_constant = len(floats) == 1 and any(text in _CONSTANT_SCHEDULES for text in texts)
    return floats[0] if is_constant else None
