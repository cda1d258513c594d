"""Playing a policy where it can be seen: in a clip, or in the env's own window."""

import functools
import inspect
import os
import sys
from contextlib import closing, nullcontext
from ctypes.util import find_library
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from ppo.config.keys import Config
from ppo.envs.games.game import Game
from ppo.envs.making.builder import EnvSource
from ppo.envs.making.registry import find_env
from ppo.envs.simulators.adapter import Simulator
from ppo.envs.simulators.table import is_whole_batch
from ppo.envs.simulators.task import Task
from ppo.errors import ConfigError
from ppo.evaluation.evaluator import Evaluator, evaluation_config, first_evaluation_env
from ppo.evaluation.games import evaluator_class
from ppo.policy.policy import Policy
from ppo.records.gif import Clip
from ppo.system.waiting import Waits

FILE_SIDE = 640  # the most pixels on a side of a video that is a file of its own
_DEFAULT_FRAMES_PER_SECOND = 30
_NO_FILM_OF_SIMULATOR = "a simulator cannot be drawn here. Play `load_policy` in its own viewer"


def record_clip(
    policy: Policy,
    config: Config,
    source: EnvSource | None,
    seed: int,
    side: int,
    deterministic: bool = True,
    first_env: int | None = None,
) -> Clip:
    """Build an env that draws, and film the episode of the env seed `seed` in it."""
    if not _has_screen():
        _draw_off_screen()
    if first_env is None:
        first_env = first_evaluation_env(config)
    config = _rendering(config, source, "rgb_array")
    with closing(evaluator_class(policy)(policy, config, source, first_env=first_env)) as evaluator:
        return film(evaluator, config, seed, side, deterministic)


def film(
    evaluator: Evaluator, config: Config, seed: int, side: int, deterministic: bool = True
) -> Clip:
    """Film an episode of the evaluator's first env, up to `eval.video_steps`."""
    env = _first_env(evaluator)
    per_second = env.metadata.get("render_fps") or _DEFAULT_FRAMES_PER_SECOND
    clip = Clip(per_second / config.env.action_repeat, side)
    with env.filming(clip.add) if isinstance(env, Game) else nullcontext():
        steps = config.eval.video_steps
        evaluator.play(1, seed, deterministic, lambda: clip.add(_picture(env)), steps)
    return clip


def window_evaluator(policy: Policy, config: Config, waits: Waits | None = None) -> Evaluator:
    """Return an evaluator whose env draws itself in a window, one episode at a time."""
    if not _has_screen():
        raise ConfigError("there is no screen to open a window on. Use --video FILE.gif")
    number = first_evaluation_env(config)
    evaluator = evaluator_class(policy)(
        policy, _rendering(config, None, "human"), first_env=number, waits=waits
    )
    if _first_env(evaluator).render_mode != "human":
        evaluator.close()
        raise ConfigError("the env has no window: it must take render_mode='human'")
    return evaluator


def _has_screen() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


@functools.cache
def _draw_off_screen() -> None:
    """Tell pygame and MuJoCo that there is no screen. Otherwise one complains, and one fails."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if library := next(filter(find_library, ("OSMesa", "EGL")), None):
        os.environ.setdefault("MUJOCO_GL", library.lower())


def _rendering(config: Config, source: Any, mode: str) -> Config:
    """Return the config of a single evaluation env in this process, with the render mode `mode`."""
    config = evaluation_config(config, source)
    maker = source or find_env(config)
    if isinstance(maker, Task):
        raise ConfigError(_NO_FILM_OF_SIMULATOR)
    if is_whole_batch(source):
        raise ConfigError("a vector env cannot be drawn. Pass a function that builds one env")
    kwargs = config.env.kwargs
    if _takes_render_mode(maker):  # otherwise it may choose a mode itself
        kwargs = kwargs | {"render_mode": mode}
    return config.replace("env", kwargs=kwargs, backend="sync", max_restarts=0, num_envs=1)


def _takes_render_mode(maker: Any) -> bool:
    if isinstance(maker, EnvSpec):
        return True
    try:
        parameters = inspect.signature(maker).parameters
    except ValueError:  # it has no signature
        return True
    kinds = {parameter.kind for parameter in parameters.values()}
    return "render_mode" in parameters or inspect.Parameter.VAR_KEYWORD in kinds


def _first_env(evaluator: Evaluator) -> Any:
    """Open the evaluator's env, and return the Gymnasium object."""
    envs = getattr(evaluator.open(episodes=1), "envs", None)
    if not isinstance(envs, list):
        evaluator.close()
        if isinstance(envs, Simulator):
            raise ConfigError(_NO_FILM_OF_SIMULATOR)
        if evaluator.borrowed is not None:
            raise ConfigError("needs env.backend: sync to film the training env", "eval.video")
        raise ConfigError("a vector env cannot be drawn. Name a single env with env.id")
    if evaluator.borrowed is not None and envs[0].render_mode != "rgb_array":
        raise ConfigError(
            "films the training env here, which must draw: set env.kwargs.render_mode=rgb_array",
            "eval.video",
        )
    return envs[0]


def _picture(env: Any) -> Any:
    """Render the env, or raise a ConfigError that says why it gives no picture."""
    try:
        pixels = env.render()
    except NotImplementedError:
        pixels = None
    except Exception as error:
        message = f"the env could not be drawn: {type(error).__name__}: {error}"
        if "OpenGL" in str(error):
            message += ". Without a screen, install OSMesa (libosmesa6)"
        raise ConfigError(message) from error
    if not isinstance(pixels, np.ndarray) or pixels.ndim not in (2, 3):
        raise ConfigError(
            "the env gives no picture: it must take render_mode='rgb_array', and its render() must "
            "then return bytes of shape [height, width, 3]"
        )
    return pixels
