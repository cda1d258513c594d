"""From an SB3 model and a config that names its env, to a run that has not trained yet."""

from contextlib import closing
from pathlib import Path
from typing import Any

from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.config.traits import value_at
from ppo.envs.opening import open_envs
from ppo.errors import ConfigError
from ppo.importing.blueprint import Blueprint
from ppo.importing.inputs import match_actions, match_observations
from ppo.importing.normalization import check_normalizer, require_no_normalizer
from ppo.importing.sb3_files import SavedModel, SavedNormalizer, reading
from ppo.importing.settings import policy_keys, training_keys
from ppo.importing.weights import copy_model
from ppo.policy.network import ActorCritic
from ppo.spaces.images import ImageTransform
from ppo.trainer import PPO


def convert(
    model: SavedModel, normalizer: SavedNormalizer | None, config: Config
) -> tuple[Path, list[str]]:
    """Write a run whose policy acts as the model does. Returns its folder, and notes for the user.

    The keys that `config` has written win over the model's hyperparameters.
    """
    if config.starts_trained:
        raise ConfigError("a converted run takes neither run.init_from nor pretrain.data")
    with config.origin.locating():
        blueprint = _match_env(model, normalizer, config)
        with reading(model.path):
            required, (training, notes) = policy_keys(blueprint), training_keys(blueprint)
            model_config = load_config(required | training)
        config = _with_model_keys(config, model_config, required, training)
    config = config.replace("run", converted_from=model.path.name)
    config.origin.converting = True
    with closing(PPO(config)) as agent:
        if type(agent.network) is not ActorCritic:
            raise ConfigError("has a network_class, which the model's weights do not fit", "agent")
        if model.is_masked and agent.config.env.action_mask == "auto":
            raise ConfigError(
                f"{model.path} is a MaskablePPO, but the env gives no masks. Give the env an "
                "action_masks() method, or set this key to none to play without them",
                "env.action_mask",
            )
        with reading(model.path):
            copy_model(blueprint, agent.policy, agent.reward_scaler)
        agent.train(steps=0)  # which writes the run, and leaves it ready to resume
    assert agent.run_dir is not None
    return agent.run_dir, _notes_on_policy(blueprint) + notes


def _match_env(model: SavedModel, normalizer: SavedNormalizer | None, config: Config) -> Blueprint:
    """Open one env, and find how the model reads its observations."""
    with closing(open_envs(config, 1, evaluating=True)) as envs:
        space = ImageTransform(envs.observation_space, config.env, config.network).space
    written = config.env.markov_length if "markov_length" in config.env.model_fields_set else None
    blueprint = Blueprint(model, normalizer, match_observations(space, model, written))
    match_actions(envs.action_space, model)
    if normalizer is None:
        require_no_normalizer(model, config)
    check_normalizer(blueprint, space)
    return blueprint


def _with_model_keys(
    config: Config, model_config: Config, required: dict[str, Any], training: dict[str, Any]
) -> Config:
    """Fill `config` with the model's keys. The `required` ones cannot be overridden."""
    for key in required | training:
        section, _, name = key.partition(".")
        if name not in getattr(config, section).model_fields_set:
            config = config.replace(section, **{name: value_at(model_config, key)})
        elif key in required and value_at(config, key) != value_at(model_config, key):
            raise ConfigError(f"is decided by the model, which needs {required[key]}", key)
    return config


def _notes_on_policy(blueprint: Blueprint) -> list[str]:
    notes = []
    if blueprint.frames > 1:
        notes.append(
            f"Its observations are {blueprint.frames} times the env's in size, so they are read as "
            f"stacked frames: env.markov_length is {blueprint.frames}."
        )
    if blueprint.shares_some:
        notes.append(
            "The policy and the critic each get a copy of the layers that they shared. They act "
            "as before, and go their own ways in further training."
        )
    return notes
