"""Finding an env's action masks."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ppo.arrays import Array
from ppo.envs.games.lineup import lineup_of
from ppo.envs.layers import UNUSED_NAME, answered_method, find_method, layers
from ppo.errors import ConfigError, PPOError, warn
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
    What `info` holds under the masks' key counts only if it is a mask.
    """

    def __init__(self, setting: str, action_space: Space) -> None:
        self.format = MaskFormat(action_space)
        if lineup_of(action_space) is not None:  # a game joins its agents' masks itself
            setting = "observation" if self.format.size else "none"
        self.setting = self.source = setting
        self.found: str | None = None
        self._warned = False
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
                "info": _holds_mask(info) and self._accepts(info[MASK_KEY], env),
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
            mask = _call_method(env)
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

    def describe_unused(self) -> str:
        """The warning for masks that were `found` although no action can be masked."""
        return (
            f"The env has {PLACES[str(self.found)]}, but masks apply only to Discrete and "
            "MultiDiscrete actions, so it is not used. Set env.action_mask=none to accept that."
        )

    def notice_late_mask(self, info: Any) -> None:
        """Warn once if a step's info has a mask although the first reset's had none."""
        unmasked = self.setting == "auto" and self.found is None and self.format.size
        if unmasked and not self._warned and _holds_mask(info):
            self._warn_of_unused(
                "step() gives it, but reset() does not, so an episode's first action would be "
                "unmasked. Return it from both"
            )

    def _accepts(self, mask: Any, env: Any) -> bool:
        """Whether what the first reset put under the masks' key is a mask. If not, warn."""
        if not self.format.size:
            return True  # no action can be masked, which has a warning of its own
        try:
            if isinstance(env, VectorEnv):
                rows = self.format.rows(mask, env.num_envs)
            else:
                rows = self.format.row(mask)[None]
            if self.format.allows_nothing(rows).all():
                raise ValueError("it allows no action")
        except Exception as error:  # an object of the env's own may raise anything
            self._warn_of_unused(f"{error}. Correct it")
            return False
        return True

    def _warn_of_unused(self, problem: str) -> None:
        self._warned = True
        warn(f"{PLACES['info']} is not used as a mask: {problem}, or set env.action_mask=none.")


def _holds_mask(value: Any) -> bool:
    return isinstance(value, Mapping) and value.get(MASK_KEY) is not None


def _has_method(env: Any) -> bool:
    """Whether a single or a vector env has the method, and does not just answer every name."""
    if any(find_method(layer, _METHOD) for layer in layers(env)):
        return True
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        return all(map(_has_method, base.envs))
    if isinstance(base, AsyncVectorEnv):
        answers_all = any(base.call("has_wrapper_attr", UNUSED_NAME))
        return not answers_all and all(base.call("has_wrapper_attr", _METHOD))
    return False


def _call_method(env: Any) -> Any:
    """The masks that the method gives, or None without one. A proxy's method counts here."""
    for layer in layers(env):
        if (method := answered_method(layer, _METHOD)) is not None:
            return method()
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return list(base.call(_METHOD)) if all(base.call("has_wrapper_attr", _METHOD)) else None
    return None
