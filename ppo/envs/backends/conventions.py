"""Checking what an env returns against Gymnasium's API, with advice for its author."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import PassiveEnvChecker

from ppo.arrays import is_tensor
from ppo.envs.layers import layers
from ppo.errors import ConfigError, EnvError, PPOError

_RULES = {
    "step": "step() must return five values: observation, reward, terminated, truncated, info. The "
    "old `done` is `terminated`, or `truncated` at a time limit; info is a dict, and may be {}.",
    "reset": "reset() must return two values: observation, info. info is a dict, and may be {}.",
}
_NUMBERS = {np.float64, np.float32}  # rewards that need no closer look
_WRAPPERS = ("gymnasium.core", "gymnasium.utils", "gymnasium.vector", "gymnasium.wrappers", "ppo.")
_SEED = (
    "Define it as reset(self, *, seed=None, options=None), and begin with super().reset(seed=seed)."
)


def switch_off_checker(env: Any) -> None:
    """Keep the checker that `gym.make` adds from looking at the first results.

    It raises for some that have one reading, such as a further Dict key. Ours check every result.
    """
    for layer in layers(env):
        if isinstance(layer, PassiveEnvChecker):
            vars(layer).update(checked_reset=True, checked_step=True, checked_data_reuse=True)


def named_autoreset_mode(mode: Any) -> AutoresetMode:
    """Return the mode that a vector env's metadata names, however it is spelt."""
    letters = str(getattr(mode, "value", mode)).replace("_", "").replace("-", "").lower()
    for known in AutoresetMode:
        if known.value.lower() == letters:
            return known
    choices = ", ".join(known.name for known in AutoresetMode)
    raise ConfigError(f"metadata['autoreset_mode'] is {mode!r:.40}, not one of {choices}", "env.id")


def unpack_step(result: Any, env: int | None) -> tuple[Any, float, bool, bool, Any]:
    """Check the result of `step()`, and convert its reward to a float and its flags to bools.

    `env` is the env's number, if that is known. An info that is no dict is dropped.
    """
    if type(result) is not tuple or len(result) != 5:
        check_count(result, _name(env), "step")
    observation, reward, terminated, truncated, info = result
    if type(info) is not dict and not isinstance(info, Mapping):
        info = {}
    if type(reward) is not float:
        reward = float(reward) if type(reward) in _NUMBERS else as_reward(reward, _name(env))
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = as_ends(terminated, truncated, _name(env))
    return observation, reward, terminated, truncated, info


def unpack_reset(result: Any, env: int | None) -> tuple[Any, Any]:
    """Check the result of `reset()`. An info that is no dict is dropped."""
    check_count(result, _name(env), "reset")
    observation, info = result
    return observation, info if isinstance(info, Mapping) else {}


def check_count(result: Any, who: str, method: str) -> None:
    """Raise unless `step` or `reset` returned the right number of values."""
    fits = isinstance(result, tuple | list) and len(result) == (5 if method == "step" else 2)
    if fits and method == "reset":  # and not a bare observation of two numbers or arrays
        fits = not isinstance(result[1], int | float | np.generic | np.ndarray)
    if not fits:
        raise PPOError(f"{who} returned {describe_result(result)}. {_RULES[method]}")


def as_reward(reward: Any, who: str) -> float:
    """Convert a reward to a float. `who` names its source in an error."""
    try:
        is_array = isinstance(reward, np.ndarray) or is_tensor(reward)
        return float(reward.item() if is_array else reward)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise _bad_reward(who, reward) from None


def _bad_reward(who: str, reward: Any) -> PPOError:
    return PPOError(f"{who} returned the reward {reward!r:.80}. Make it one number.")


def as_ends(terminated: Any, truncated: Any, who: str) -> tuple[bool, bool]:
    """Convert the two flags to bools. `who` names their source in an error."""
    try:
        return _as_bool(terminated), _as_bool(truncated)
    except (ValueError, RuntimeError):
        flags = f"{terminated!r:.40} and {truncated!r:.40}"
        raise PPOError(f"{who} returned {flags} as its ends. Make each one bool.") from None


def _as_bool(flag: Any) -> bool:
    # A list that holds False is itself true.
    return bool(np.asarray(flag) if isinstance(flag, list | tuple) else flag)


def _name(env: int | None) -> str:
    return "An env" if env is None else f"Env {env}"


def explain(error: BaseException, env: int | None, method: str) -> PPOError:
    """Turn an exception from an env into the error to raise.

    That is an EnvError, which a restart may mend. But if a wrapper tripped over a misuse of the
    API, no restart would help, and it is a plain PPOError that says what to change.
    """
    if isinstance(error, PPOError):
        return error
    who = "The vector env" if env is None else f"Env {env}"
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = frames[-1].f_globals.get("__name__", "")
    text, in_a_wrapper = str(error), module.startswith(_WRAPPERS)
    if in_a_wrapper and "unexpected keyword argument" in text and method == "reset":
        return PPOError(f"{who} cannot be reset: {text}. {_SEED}")
    if in_a_wrapper and any(sign in text for sign in ("unpack", "dictionary", "to be a tuple")):
        return PPOError(f"{who} returned the wrong values ({text}). {_RULES[method]}")
    for frame in frames:  # one that scales or sums rewards
        is_wrapper = frame.f_globals.get("__name__", "").startswith("gymnasium.")
        if is_wrapper and "NoneType" in text and frame.f_locals.get("reward", 0) is None:
            return _bad_reward(who, None)
    trace = "".join(traceback.format_exception(error)).rstrip()
    return EnvError(f"{who} failed in {method}():\n{trace}", env)


def describe_result(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values ({', '.join(type(item).__name__ for item in value[:6])})"
    return "None" if value is None else f"one {type(value).__name__}"
