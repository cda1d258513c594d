"""Saving and restoring an env through its own `state_dict` and `load_state_dict`."""

import copy
import random
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from ppo import arrays
from ppo.envs.backend import NotRestorable
from ppo.envs.layers import Adapter, find_method, layers
from ppo.envs.making.registry import describe_failure

_SCALARS = (bool, int, float, str, bytes, type(None))
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class OwnState:
    """The state that an env and its wrappers save by themselves. It is false if none does.

    What Gymnasium keeps for them, the random generator and a time limit's count, is saved too.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env = env.unwrapped
        self._savers = [layer for layer in layers(env) if _saves_itself(layer)]
        if all(isinstance(layer, Adapter) for layer in self._savers):
            self._savers = []  # an adapter's state is of use only together with its env's
        self._time_limits = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]

    def __bool__(self) -> bool:
        return bool(self._savers)

    def save(self) -> dict[str, Any]:
        """Return a copy of the state, or raise NotRestorable."""
        states = []
        for layer in self._savers:
            method = f"{type(layer).__name__}.state_dict()"
            try:
                states.append(layer.state_dict())
            except Exception as error:
                raise NotRestorable(f"{method} raised {describe_failure(error)}") from None
            _require_plain(states[-1], method)
        generator: Any = vars(self._env).get("_np_random")
        return {
            "layers": copy.deepcopy(states),
            "generator": generator.bit_generator.state if _is_generator(generator) else None,
            "seed": vars(self._env).get("_np_random_seed"),
            "elapsed": [limit._elapsed_steps for limit in self._time_limits],
        }

    def load(self, state: dict[str, Any]) -> None:
        """Give the env a state from `save`, or raise NotRestorable."""
        if len(state["layers"]) != len(self._savers):
            raise NotRestorable("the env no longer has the state_dict with which it was saved")
        for layer, saved in zip(self._savers, copy.deepcopy(state["layers"]), strict=True):
            try:
                layer.load_state_dict(saved)
            except Exception as error:
                method = f"{type(layer).__name__}.load_state_dict()"
                raise NotRestorable(f"{method} raised {describe_failure(error)}") from None
        if state["generator"] is not None and _is_generator(self._env.np_random):
            self._env.np_random.bit_generator.state = state["generator"]
            self._env._np_random_seed = state["seed"]
        for limit, steps in zip(self._time_limits, state["elapsed"], strict=False):
            limit._elapsed_steps = steps


def _is_generator(value: Any) -> bool:
    return isinstance(value, np.random.Generator)


def _saves_itself(layer: Any) -> bool:
    """Whether it has both methods. Those of a torch module hold its weights, not an env's state."""
    methods = [find_method(layer, name) for name in ("state_dict", "load_state_dict")]
    is_torchs = str(getattr(methods[0], "__module__", "")).startswith("torch.")
    return all(methods) and not is_torchs


def _require_plain(value: Any, method: str) -> None:
    """Raise NotRestorable unless a checkpoint can hold `value`."""
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU"
    if type(value) in _SCALARS or is_array or arrays.is_tensor(value) or type(value) in _GENERATORS:
        return
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if type(value) not in (list, tuple, set, deque):
        raise NotRestorable(
            f"{method} holds a {type(value).__name__}, but a checkpoint takes only numbers, text, "
            "bytes, arrays, tensors and random generators, in lists, tuples, sets and dicts"
        )
    for item in value:
        _require_plain(item, method)
