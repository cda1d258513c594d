"""Matching an env's spaces to an SB3 model's, and finding how its wrappers arranged the inputs.

A model's file does not say which wrappers it had, but its observation space shows their effect.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from ppo.errors import ConfigError, warn
from ppo.importing.sb3_files import SavedModel
from ppo.policy.layers import FramesToChannels
from ppo.spaces.kinds import Space
from ppo.spaces.layout import Layout

_HUGE = 1e30  # some versions of an env write a large bound where others write infinity


@dataclass(frozen=True)
class Arrangement:
    """How SB3's wrappers turn the latest frames of one part of the observation into its input."""

    frame_shape: tuple[int, ...]  # of the env's part
    frames: int = 1
    stack_axis: int = -1  # along which VecFrameStack joins them
    is_transposed: bool = False  # by VecTransposeImage, to channels first
    adds_channel: bool = False  # SB3's gray images have an axis for their one channel

    def places(self, transposing: bool = True) -> NDArray[np.int64]:
        """Return, in the shape of SB3's input, each number's place in our flattened state."""
        shape = (*self.frame_shape, 1) if self.adds_channel else self.frame_shape or (1,)
        stack = np.arange(self.frames * math.prod(shape)).reshape(self.frames, *shape)
        joined = np.concatenate(list(stack), self.stack_axis)
        return joined.transpose(2, 0, 1) if self.is_transposed and transposing else joined

    def channels_first(self) -> bool | None:
        """Return how our conv layers must read an image to see what SB3's saw; None if no way."""
        theirs = torch.from_numpy(self.places())
        state = torch.arange(theirs.numel()).view(1, self.frames, *self.frame_shape)
        fitting = (x for x in (True, False) if FramesToChannels(x)(state)[0].equal(theirs))
        return next(fitting, None)


def is_sb3_image(space: Space) -> bool:
    """Whether SB3 takes a space for an image, which it transposes and divides by 255."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def model_parts(model: SavedModel) -> dict[str, Space]:
    """Return the parts of the model's observation, in the order in which it joins them."""
    space = model.observation_space
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def match_observations(
    space: Space, model: SavedModel, written_frames: int | None
) -> dict[str, Arrangement]:
    """Return the arrangement of each part, or raise a ConfigError that names both spaces.

    `written_frames` is `env.markov_length`, if the user has written it.
    """
    both = (
        f"the env's observation_space is {space}, but that of {model.path} is "
        f"{model.observation_space}"
    )
    ours, theirs = Layout(space).parts, model_parts(model)
    found = {}
    if ours.keys() == theirs.keys():
        found = {name: _arrange(ours[name], part) for name, part in theirs.items()}
    arrangements = {name: each for name, each in found.items() if each is not None}
    frames = {each.frames for each in arrangements.values()}
    if len(arrangements) < len(theirs) or len(frames) > 1:
        raise ConfigError(
            f"{both}. Give the env.id, env.kwargs and env.wrappers that it was trained with"
        )
    count = frames.pop()
    if written_frames not in (None, count):
        raise ConfigError(f"must be {count}, since {both}", "env.markov_length")
    if not all(_has_same_bounds(ours[n], theirs[n], each) for n, each in arrangements.items()):
        if count > 1 and written_frames is None:
            raise ConfigError(
                f"{both}. If this is the right env, and the model stacked {count} of its frames, "
                f"add env.markov_length={count}"
            )
        warn(f"The bounds differ, so check that this is the right env: {both}.")
    return arrangements


def match_actions(space: Space, model: SavedModel) -> None:
    """Raise a ConfigError that names both spaces, unless the env takes the model's actions."""
    theirs = model.action_space
    if isinstance(space, spaces.Box) and isinstance(theirs, spaces.Box):
        is_same = (
            space.shape == theirs.shape
            and _are_near(space.low, theirs.low)
            and _are_near(space.high, theirs.high)
        )
    else:
        is_same = _is_same_choice(space, theirs)
    if not is_same:
        raise ConfigError(
            f"the env's action_space is {space}, but that of {model.path} is {theirs}. Give the "
            "env.id, env.kwargs and env.wrappers that it was trained with"
        )
    if model.is_masked and isinstance(space, spaces.MultiBinary):
        raise ConfigError(f"{model.path} has masks on MultiBinary actions, which ppo does not have")


def _arrange(ours: Space, theirs: Space) -> Arrangement | None:
    """Find the arrangement that gives the model's shape, trying SB3's own choices first."""
    if not (isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box)):
        return Arrangement(ours.shape or ()) if _is_same_choice(ours, theirs) else None
    frames, rest = divmod(math.prod(theirs.shape), max(math.prod(ours.shape), 1))
    if rest or not frames:
        return None
    adds_channel = len(ours.shape) == 2 and len(theirs.shape) == 3
    shape = (*ours.shape, 1) if adds_channel else ours.shape
    is_image = len(shape) == 3 and ours.dtype == np.uint8
    is_first = is_image and np.argmin(shape) == 0
    transposings = [False]
    if is_image and is_sb3_image(theirs):
        transposings = [False, True] if is_first else [True, False]
    for axis in (0, -1) if is_first else (-1, 0):
        for is_transposed in transposings:
            candidate = Arrangement(ours.shape, frames, axis, is_transposed, adds_channel)
            if candidate.places().shape == (theirs.shape or (1,)):
                return candidate
    return None


def _is_same_choice(ours: Space, theirs: Space) -> bool:
    """Compare spaces that are no Box, whatever their dtypes. SB3 counts every choice from 0."""
    if np.any(getattr(ours, "start", 0)) or ours.shape != theirs.shape:
        return False
    if isinstance(ours, spaces.Discrete) and isinstance(theirs, spaces.Discrete):
        return bool(ours.n == theirs.n)
    if isinstance(ours, spaces.MultiDiscrete) and isinstance(theirs, spaces.MultiDiscrete):
        return bool((ours.nvec == theirs.nvec).all())
    return isinstance(ours, spaces.MultiBinary) and isinstance(theirs, spaces.MultiBinary)


def _has_same_bounds(ours: Space, theirs: Space, arrangement: Arrangement) -> bool:
    """Compare the bounds in any order, since VecFrameStack arranges them unlike the frames."""
    if not (isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box)):
        return True
    pairs = (ours.low, theirs.low), (ours.high, theirs.high)
    return all(
        _are_near(np.sort(own.repeat(arrangement.frames)), np.sort(saved.ravel()))
        for own, saved in pairs
    )


def _are_near(first: NDArray[np.number], second: NDArray[np.number]) -> bool:
    clipped = [bounds.astype(float).clip(-_HUGE, _HUGE) for bounds in (first, second)]
    return np.allclose(clipped[0], clipped[1], atol=0)
