"""Playing a policy where it can be seen: in a clip, or in the env's own window."""

import functools
import inspect
import os
import sys
from contextlib import closing, suppress
from ctypes.util import find_library
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from ppo.config.keys import Config
from ppo.envs.making.builder import EnvSource
from ppo.envs.making.registry import find_env
from ppo.errors import ConfigError
from ppo.evaluation.evaluator import Evaluator, evaluation_config
from ppo.policy.policy import Policy
from ppo.records.gif import Clip

_DEFAULT_FRAMES_PER_SECOND = 30


def record_clip(
    policy: Policy,
    config: Config,
    source: EnvSource | None,
    seed: int,
    side: int,
    deterministic: bool = True,
) -> Clip:
    """The episode of the env seed `seed`, up to `eval.video_steps`."""
    if not _has_screen():
        _draw_off_screen()
    config = _rendering(config, source, "rgb_array")
    config = config.replace("eval", max_episode_steps=config.eval.video_steps)
    with closing(Evaluator(policy, config, source)) as evaluator:
        env = _first_env(evaluator)
        per_second = env.metadata.get("render_fps") or _DEFAULT_FRAMES_PER_SECOND
        clip = Clip(per_second / config.env.action_repeat, side)
        evaluator.play(1, seed, deterministic, before_step=lambda: clip.add(_picture(env)))
    return clip


def window_evaluator(policy: Policy, config: Config) -> Evaluator:
    """One whose env draws itself, an episode at a time."""
    if not _has_screen():
        raise ConfigError("there is no screen to open a window on. Use --video FILE.gif")
    evaluator = Evaluator(policy, _rendering(config, None, "human"))
    if _first_env(evaluator).render_mode != "human":
        evaluator.close()
        raise ConfigError("the env has no window: it must take render_mode='human'")
    return evaluator


def _has_screen() -> bool:
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


@functools.cache
def _draw_off_screen() -> None:
    """Left to themselves, pygame complains of the missing screen and MuJoCo fails on it."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if library := next(filter(find_library, ("OSMesa", "EGL")), None):
        os.environ.setdefault("MUJOCO_GL", library.lower())


def _rendering(config: Config, source: Any, mode: str) -> Config:
    if isinstance(source, VectorEnv):
        raise ConfigError("a vector env cannot be drawn. Pass a function that builds one env")
    config = evaluation_config(config, source)
    maker, kwargs = source or find_env(config), config.env.kwargs | {"render_mode": mode}
    if not isinstance(maker, EnvSpec):
        with suppress(ValueError):  # it has no signature
            parameters = inspect.signature(maker).parameters.values()
            if not any(
                each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters
            ):
                kwargs = config.env.kwargs  # it may have chosen a mode itself
    plain = {"backend": "sync", "max_restarts": 0, "num_envs": 1}
    return config.replace("env", kwargs=kwargs, **plain)


def _first_env(evaluator: Evaluator) -> Any:
    envs = getattr(evaluator.open(episodes=1), "envs", None)
    if not isinstance(envs, list):
        evaluator.close()
        raise ConfigError("a vector env cannot be drawn. Name a single env with env.id")
    return envs[0]


def _picture(env: Any) -> Any:
    try:
        pixels = env.render()
    except NotImplementedError:
        pixels = None
    except Exception as error:
        hint = ". Without a screen, install OSMesa (libosmesa6)" * ("OpenGL" in str(error))
        message = f"the env could not be drawn: {type(error).__name__}: {error}{hint}"
        raise ConfigError(message) from error
    if not isinstance(pixels, np.ndarray) or pixels.ndim not in (2, 3):
        raise ConfigError(
            "the env gives no picture: it must take render_mode='rgb_array', and its render() must "
            "then return bytes of shape [height, width, 3]"
        )
    return pixels
