"""Finding an env's action masks."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ppo.arrays import Array
from ppo.errors import ConfigError, PPOError
from ppo.spaces.kinds import Space
from ppo.spaces.mask_format import MASK_KEY, MaskFormat

_METHOD = "action_masks"
PLACES = {
    "info": f"info[{MASK_KEY!r}]",
    "observation": f"observation[{MASK_KEY!r}]",
    "method": f"{_METHOD}()",
}


class MaskReader:
    """Reads an env's action masks from the place that `env.action_mask` names.

    For "auto", the first reset decides. `found` is then where the env has masks, and `source` is
    where they are read from: "none" if there are none, or if the actions cannot be masked.
    """

    def __init__(self, setting: str, action_space: Space) -> None:
        self.format = MaskFormat(action_space)
        self.setting = self.source = setting
        self.found: str | None = None
        if setting in PLACES and not self.format.size:
            message = f"needs Discrete or MultiDiscrete actions, not {action_space}"
            raise ConfigError(message, "env.action_mask")

    @property
    def active(self) -> bool:
        """Whether masks are being read."""
        return self.source in PLACES

    def settle(self, env: Any, observation: Any, info: Any) -> None:
        """Resolve "auto" from the result of a reset. Later calls change nothing."""
        if self.source == "auto":
            present = {
                "info": _holds_mask(info),
                "observation": _holds_mask(observation),
                "method": _has_method(env),
            }
            self.found = next((place for place, there in present.items() if there), None)
            self.source = self.found if self.found and self.format.size else "none"

    def read(self, env: Any, observation: Any, info: Any, who: str, count: int = 0) -> Array:
        """Read one env's mask, or the masks of a vector env of `count` envs.

        `who` names the env in an error message.
        """
        holder = info if self.source == "info" else observation
        if self.source == "method":
            mask = _call_method(env) if _has_method(env) else None
        else:
            mask = holder[MASK_KEY] if _holds_mask(holder) else None
        if mask is None:
            raise self.missing(who)
        try:
            return self.format.rows(mask, count) if count else self.format.row(mask)
        except ValueError as error:
            raise PPOError(f"{PLACES[self.source]} of {who} does not fit: {error}.") from None

    def missing(self, who: str) -> PPOError:
        """The error for an env that gave no mask."""
        return PPOError(
            f"{PLACES[self.source]} of {who} is missing. It is needed after every reset and every "
            "step that does not end the episode. To train without masks, set env.action_mask=none."
        )

    def refuse_late_mask(self, info: Any) -> None:
        """Raise if a step's info has a mask although the first reset's had none."""
        if self.setting == "auto" and self.found is None and self.format.size and MASK_KEY in info:
            raise PPOError(
                f"step() gives {PLACES['info']}, but reset() does not, so an episode's first "
                "action would be unmasked. Return it from both, or set env.action_mask=none."
            )


def _holds_mask(value: Any) -> bool:
    return isinstance(value, Mapping) and value.get(MASK_KEY) is not None


def _has_method(env: Any) -> bool:
    if isinstance(env, gym.Env):
        return env.has_wrapper_attr(_METHOD)
    if hasattr(env, _METHOD) or hasattr(base := env.unwrapped, _METHOD):
        return True
    of_single_envs = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
    return of_single_envs and all(base.call("has_wrapper_attr", _METHOD))


def _call_method(env: Any) -> Any:
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(_METHOD)()
    method = getattr(env, _METHOD, None) or getattr(env.unwrapped, _METHOD, None)
    return method() if method else list(env.unwrapped.call(_METHOD))
