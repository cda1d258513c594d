"""Finding the env and the wrappers that a config names. Nothing here imports torch."""

import copy
import dataclasses
import importlib.util
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from ppo.config.keys import Config
from ppo.config.references import import_module, import_object, is_placeholder
from ppo.envs.making import old_gym
from ppo.envs.making.arguments import typed_arguments
from ppo.envs.simulators.table import find_task
from ppo.errors import ConfigError, did_you_mean
from ppo.system.extras import require

Env = gym.Env[Any, Any]

# Families that register their ids on import: a mark in the id, the module, and our extra.
_FAMILIES = (
    ("ALE/", "ale_py", "atari"),
    ("NoFrameskip-v", "ale_py", "atari"),
    ("MiniGrid-", "minigrid", "minigrid"),
    ("BabyAI-", "minigrid", "minigrid"),
)
# Families that Gymnasium registers without their simulator: the entry point, the module, the extra.
_SIMULATORS = (
    ("gymnasium.envs.box2d", "Box2D", "box2d"),
    ("gymnasium.envs.mujoco", "mujoco", "mujoco"),
)
_GAME_PACKAGES = ("pettingzoo", "mpe2")


def find_env(config: Config) -> EnvSpec | Callable[..., Any]:
    """The registration of `env.id`, or the class, function or simulator's task that it names."""
    env_id = config.env.id
    if env_id is None:
        raise ConfigError("this key is required, for example env.id=CartPole-v1", "env.id")
    if is_placeholder(env_id):
        raise ConfigError(
            f"the env ({env_id}) was passed from Python and cannot be imported. Pass it again, as "
            "in PPO.resume(run, env=...), or name one with env.id=ID or env.id=module:function",
            "env.id",
        )
    # An env in JAX would otherwise take three quarters of the GPU's memory as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module_name, _, name = env_id.rpartition(":")
    if (package := module_name.partition(".")[0]) in _GAME_PACKAGES:
        require(package, "pettingzoo", env_id, "env.id")
    if module_name:
        module = import_module(module_name, "env.id", config.python_path)
        # Where a notebook's class is missing, `import_object` says how to supply it.
        is_from_cell = module_name == "__main__" and _registered(name) is None
        if is_from_cell or (name not in gym.registry and hasattr(module, name.partition(".")[0])):
            return _callable(import_object(env_id, "env.id", config.python_path), "env.id")
    for mark, family, extra in _FAMILIES:
        if mark in name and name not in gym.registry:
            require(family, extra, env_id, "env.id")
            importlib.import_module(family)
    spec = _registered(name)
    if spec is None and not module_name and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")  # older ids, such as Breakout-v0, bear no mark
        spec = _registered(name)
    if (task := find_task(name, config)) is not None:
        return task
    if spec is None:
        known = [*gym.registry, *(dir(module) if module_name else [])]
        hint = old_gym.hint_for_id(name) or (
            f"{did_you_mean(_latest_version(name), known)} For your own env, write module:Id or "
            "module:Class."
        )
        if name.endswith("-v1") and not module_name and not importlib.util.find_spec("mani_skill"):
            hint += " A task of ManiSkill needs the maniskill extra: pip install mani_skill"
        raise ConfigError(f"no env is registered as {name!r}.{hint}", "env.id")
    for entry_point, simulator, extra in _SIMULATORS:
        if str(spec.entry_point).startswith(entry_point):
            require(simulator, extra, env_id, "env.id")
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        # A worker has a `__main__` of its own, so it must be sent the class and not its name.
        creator = import_object(spec.entry_point, "env.id", config.python_path)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def find_wrappers(config: Config) -> list[Callable[..., Env]]:
    """The classes in `env.wrappers`. A bare name is one of `gymnasium.wrappers`."""
    found = []
    for index, wrapper in enumerate(config.env.wrappers):
        reference, key = wrapper.id, f"env.wrappers.{index}"
        if ":" not in reference:
            module, _, name = reference.rpartition(".")
            reference = f"{module or 'gymnasium.wrappers'}:{name}"
        found.append(_callable(import_object(reference, key, config.python_path), key))
    return found


def env_arguments(source: EnvSpec | Callable[..., Any], config: Config) -> dict[str, Any]:
    """`env.kwargs`, with text turned into the bools and numbers that the env takes."""
    takers: list[Any] = [gym.make] if isinstance(source, EnvSpec) else []
    if (creator := creator_of(source)) is not None:
        takers.append(creator)
    return typed_arguments(config.env.kwargs, takers, "env.kwargs")


def creator_of(source: EnvSpec | Callable[..., Any]) -> Callable[..., Any] | None:
    """The class or function that builds the env; None if it cannot be loaded."""
    entry = source.entry_point if isinstance(source, EnvSpec) else source
    with suppress(Exception):  # building the env will report it
        return load_env_creator(entry) if isinstance(entry, str) else entry
    return None


def construct(factory: Callable[..., Any], key: str, kwargs: dict[str, Any], *args: Any) -> Any:
    """Call an env's or a wrapper's constructor, and blame the config key `key` if it refuses."""
    try:
        # Copied, or a dict among them would be one object in all envs and in the config.
        return factory(*args, **copy.deepcopy(kwargs))
    except ConfigError:  # from a simulator's task, which names the key itself
        raise
    except (gym.error.Error, ImportError, TypeError, ValueError, KeyError, AssertionError) as error:
        cause = describe_failure(error)
        key = next((f"{key}.{name}" for name in kwargs if f"'{name}'" in cause), key)
        hint = old_gym.hint_for_failure(cause)
        raise ConfigError(f"the env could not be built: {cause}{hint}", key) from error


def describe_failure(error: BaseException) -> str:
    """An exception's type and text, and the place where it was raised, in one line."""
    text = str(error).partition(" was raised from the environment creator")[0]
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__}: {text} (in {frame.f_globals.get('__name__')}, line {line})"


def _callable(target: Any, key: str) -> Callable[..., Any]:
    if not callable(target):
        raise ConfigError(f"names a {type(target).__name__}, not a class or function", key)
    return target  # type: ignore[no-any-return]


def _registered(name: str) -> EnvSpec | None:
    return gym.registry.get(name) or gym.registry.get(_latest_version(name))


def _latest_version(name: str) -> str:
    """Add the highest registered version to an id that has none."""
    try:
        namespace, base, _ = parse_env_id(name)
    except gym.error.Error:
        return name
    latest = find_highest_version(namespace, base)
    unversioned = name == get_env_id(namespace, base, None)
    return get_env_id(namespace, base, latest) if unversioned else name
