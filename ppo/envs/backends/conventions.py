"""Checking what an env returns against Gymnasium's API, with advice for its author."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppo.errors import EnvError, PPOError

_RULES = {
    "step": "step() must return five values: observation, reward, terminated, truncated, info. The "
    "old `done` is `terminated`, or `truncated` at a time limit; info is a dict, and may be {}.",
    "reset": "reset() must return two values: observation, info. info is a dict, and may be {}.",
}
_WRAPPERS = ("gymnasium.core", "gymnasium.utils", "gymnasium.vector", "gymnasium.wrappers", "ppo.")
_SEED = (
    "Define it as reset(self, *, seed=None, options=None), and begin with super().reset(seed=seed)."
)


def unpack_step(result: Any, env: int) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """Check the result of `step()`, and convert its reward to a float and its flags to bools."""
    if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
        check_count(result, f"Env {env}", "step")
    observation, reward, terminated, truncated, info = result
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError, RuntimeError):
        raise PPOError(
            f"Env {env} returned the reward {reward!r:.80}. Make it one number."
        ) from None
    try:
        return observation, number, bool(terminated), bool(truncated), info
    except (ValueError, RuntimeError):
        flags = f"{terminated!r:.40} and {truncated!r:.40}"
        raise PPOError(f"Env {env} returned {flags} as its ends. Make each one bool.") from None


def check_count(result: Any, who: str, method: str) -> None:
    """Raise unless `step` or `reset` returned the right number of values, with a dict last."""
    count = 5 if method == "step" else 2
    fits = isinstance(result, tuple | list) and len(result) == count
    if not fits or not isinstance(result[-1], Mapping):
        raise PPOError(f"{who} returned {_describe_result(result)}. {_RULES[method]}")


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
    trace = "".join(traceback.format_exception(error)).rstrip()
    return EnvError(f"{who} failed in {method}():\n{trace}", env)


def _describe_result(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values ({', '.join(type(item).__name__ for item in value[:6])})"
    return "None" if value is None else f"one {type(value).__name__}"
