"""From a config, and perhaps an env passed from Python, to a backend."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from ppo.config.schema import Config
from ppo.envs.backend import SUCCESS_KEYS, Backend
from ppo.envs.quiet import QuietBackend, silence
from ppo.envs.registry import Env, construct, find_env, find_wrappers
from ppo.envs.sync import SyncBackend
from ppo.envs.vector import VectorBackend
from ppo.envs.wrappers import ActionRepeat
from ppo.errors import ConfigError
from ppo.spaces.kinds import check_supported

EnvSource = Callable[..., Env | VectorEnv[Any, Any, Any]] | VectorEnv[Any, Any, Any]


def open_envs(config: Config, count: int, source: EnvSource | None = None) -> Backend:
    """`count` envs, or a vector env's own number. `source` stands in for `env.id`."""
    with silence() if config.env.quiet else nullcontext(), ExitStack() as on_failure:
        backend = _open(config, count, source, on_failure)
        check_supported(backend.observation_space, backend.action_space)
        on_failure.pop_all()
    return QuietBackend(backend) if config.env.quiet else backend


def _open(config: Config, count: int, source: EnvSource | None, on_failure: ExitStack) -> Backend:
    info_keys = list(dict.fromkeys([*SUCCESS_KEYS, *config.env.info_keys]))
    if isinstance(source, VectorEnv):
        if config.env.kwargs:
            raise ConfigError("has no effect on a vector env that is already built", "env.kwargs")
        return _checked(VectorBackend(source, info_keys, owned=False), config)
    if source is not None and not callable(source):
        raise ConfigError(
            f"env= takes a function that builds a new env, or a VectorEnv, not a "
            f"{type(source).__name__}. For example: env=lambda: gym.make('CartPole-v1')"
        )
    make = source or find_env(config)
    wrappers = list(zip(find_wrappers(config), config.env.wrappers, strict=True))
    envs = []
    for _ in range(count):
        env = construct(make, "env.kwargs" if config.env.kwargs else "env.id", config.env.kwargs)
        if not isinstance(env, gym.Env | VectorEnv):
            raise ConfigError(f"built a {type(env).__name__}, not a gymnasium.Env", "env.id")
        on_failure.callback(env.close)
        if isinstance(env, VectorEnv):
            return _checked(VectorBackend(env, info_keys, owned=True), config)
        for index, (wrapper, written) in enumerate(wrappers):
            env = construct(wrapper, f"env.wrappers.{index}.kwargs", written.kwargs, env)
        repeat = config.env.action_repeat
        envs.append(ActionRepeat(env, repeat) if repeat > 1 else env)
    return SyncBackend(envs, info_keys)


def _checked(backend: VectorBackend, config: Config) -> Backend:
    """Refuse the keys that need control over each single env."""
    needs_single_envs = {
        "env.wrappers": bool(config.env.wrappers),
        "env.action_repeat": config.env.action_repeat > 1,
        "env.stuck.action": config.env.stuck.action == "truncate" and not backend.can_restart,
    }
    for key, needed in needs_single_envs.items():
        if needed:
            raise ConfigError(
                f"cannot be applied to a {type(backend.envs).__name__}, whose envs all step "
                "together. Pass a function that builds one env instead",
                key,
            )
    return backend
