"""Checking that a model has been given the VecNormalize file that it needs, and no other."""

import math

from ppo.config.keys import Config
from ppo.errors import ConfigError, warn
from ppo.importing.blueprint import Blueprint
from ppo.importing.sb3_files import SavedModel
from ppo.spaces.kinds import Space, is_normalizable
from ppo.spaces.layout import Layout


def require_no_normalizer(model: SavedModel, config: Config) -> None:
    """Refuse a model that was trained under a VecNormalize whose file was not given.

    The model does not tell whether that normalised its observations, so the user may deny it.
    """
    if _had_normalizer(model) and config.ppo.normalize_observations is not False:
        raise ConfigError(
            f"{model.path} was trained under VecNormalize, and would act wrongly without it. Add "
            "--vecnormalize FILE, the file that VecNormalize.save wrote. If it had norm_obs=False, "
            "ppo.normalize_observations=false will do"
        )


def check_normalizer(blueprint: Blueprint, space: Space) -> None:
    """Raise a ConfigError unless the VecNormalize file fits the env's `space` and the model."""
    if (normalizer := blueprint.normalizer) is None:
        return
    parts = Layout(space).parts
    shapes = {name: each.mean.shape for name, each in blueprint.moments.items()}
    for name, shape in shapes.items():
        if (arrangement := blueprint.arrangements.get(name)) is None:
            fitting = None
        elif blueprint.normalizes_stacks:
            fitting = arrangement.places(transposing=False).shape
        else:
            fitting = arrangement.frame_shape
        if shape != fitting:
            raise ConfigError(
                f"{normalizer.path} normalises observations of shape {shapes.get('', shapes)}, but "
                f"the env's observation_space is {space}"
            )
        if not is_normalizable(parts[name]) or blueprint.cnn("policy", name):
            image = f"the image {name!r}" if name else "images"
            raise ConfigError(f"{normalizer.path} normalises {image}, which cannot be converted")
    if shapes and not 0 < normalizer.epsilon < math.inf:
        raise ConfigError(
            f"{normalizer.path} has the epsilon {normalizer.epsilon}, not one above 0"
        )
    model = blueprint.model
    if shapes and model.pickle_of("_last_obs") is not None and not _had_normalizer(model):
        warn(
            f"{model.path} shows no sign of training under VecNormalize. Check that "
            f"{normalizer.path} belongs to it."
        )


def _had_normalizer(model: SavedModel) -> bool:
    """SB3 keeps a copy of the observations as the env gave them only under a VecNormalize."""
    return model.pickle_of("_last_original_obs") is not None
