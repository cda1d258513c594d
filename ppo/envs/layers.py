"""Looking into an env and the wrappers around it, whatever their `__getattr__` answers."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorWrapper

UNUSED_NAME = "a_name_that_no_env_has"
_PETTINGZOO_BASES = "pettingzoo.utils.env"


class Adapter:
    """Marks one of our own layers, around an `env` of another library."""

    env: Any


def layers(env: Any) -> list[Any]:
    """The wrappers of a single or a vector env, from the outermost, and then the env itself."""
    found = [env]
    while (inner := _inner_env(found[-1])) is not None:
        found.append(inner)
    return found


def pettingzoo_base(env: Any) -> str | None:
    """Return "AECEnv" or "ParallelEnv" for a PettingZoo env, without importing that library."""
    bases = (kind.__name__ for kind in type(env).__mro__ if kind.__module__ == _PETTINGZOO_BASES)
    return next(bases, None)


def _inner_env(layer: Any) -> Any:
    if isinstance(layer, gym.Wrapper | VectorWrapper | Adapter):
        return layer.env
    if pettingzoo_base(layer) is None:
        return None
    held = (vars(layer).get(name) for name in ("env", "aec_env"))  # a wrapper's, a converter's
    return next(filter(pettingzoo_base, held), None)


def find_method(layer: Any, name: str) -> Callable[..., Any] | None:
    """The method of that name, if the object really has one.

    A `__getattr__` that forwards to a simulator counts. One that makes up a method for every name,
    as a mock does, does not.
    """
    is_defined = inspect.getattr_static(layer, name, None) is not None
    if not is_defined and answered_method(layer, UNUSED_NAME) is not None:
        return None
    return answered_method(layer, name)


def answered_method(layer: Any, name: str) -> Callable[..., Any] | None:
    """What the object answers for that name, if it can be called."""
    try:
        answer = getattr(layer, name)
    except Exception:  # a __getattr__ that reads a dict raises KeyError
        return None
    return answer if callable(answer) else None
