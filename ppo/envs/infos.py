"""Reading numbers from `info`. Only a key that the config names must hold one."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.errors import PPOError

SUCCESS_KEYS = ("is_success", "success")
LIVES_KEY = "lives"


class InfoReader:
    """Reads the watched keys of `info` into a Step's `info`: floats, and NaN for no value."""

    def __init__(self, config: Config) -> None:
        lives = [LIVES_KEY] if config.env.terminal_on_life_loss else []
        self._named = [*lives, *config.env.info_keys]
        self.keys = list(dict.fromkeys([*SUCCESS_KEYS, *self._named]))

    def read_one(self, info: Mapping[str, Any], env: int, count: int, into: dict[str, Any]) -> None:
        """Add the values of one env out of `count`."""
        for key in self.keys:
            if (number := self._number(key, info.get(key))) is not None:
                if key not in into:
                    into[key] = np.full(count, np.nan)
                into[key][env] = number

    def read_batch(
        self, infos: Mapping[str, Any], envs: Array, into: dict[str, Array]
    ) -> dict[str, Array]:
        """Add the values in a vector env's info, for `envs` alone."""
        for key in self.keys:
            if key in infos and (values := self._numbers(key, infos[key], envs)) is not None:
                reported = envs & reporting_envs(infos, key, envs)
                into[key] = arrays.namespace(envs).where(reported, values, into.get(key, np.nan))
        return into

    def _number(self, key: str, value: Any) -> float | None:
        if value is None:
            return None
        try:
            return float(arrays.to_numpy(value).item())
        except Exception:  # an object of the env's own may raise anything
            self._refuse_if_named(key, value)
            return None

    def _numbers(self, key: str, values: Any, envs: Array) -> Array | None:
        """A float for each env, or None if no env gave one."""
        holds_objects = isinstance(values, np.ndarray) and values.dtype == object
        if (holds_objects and values.ndim) or isinstance(values, list | tuple):
            numbers = [self._number(key, value) for value in values]
            if all(number is None for number in numbers):
                return None
            values = [math.nan if number is None else number for number in numbers]
        try:
            converted = arrays.convert(values, envs, float)
            return converted.reshape(len(envs)) if converted.ndim else converted  # one for all
        except Exception:
            self._refuse_if_named(key, values)
            return None

    def _refuse_if_named(self, key: str, value: Any) -> None:
        if key in self._named and value is not None:
            raise PPOError(
                f"info[{key!r}] is logged, so it must be one number, not {value!r:.80}"
            ) from None


def reporting_envs(infos: Mapping[str, Any], key: str, like: Array) -> Array:
    """Which envs gave `key`. Gymnasium says so under `_key`; without that, all did."""
    marks: Any = infos.get(f"_{key}")
    is_array = isinstance(marks, np.ndarray | list) or arrays.is_tensor(marks)
    if is_array and np.shape(marks) == (len(like),):
        return arrays.convert(marks, like, bool)
    return arrays.per_env(like, True)


def batched_info(infos: Any) -> Mapping[str, Any]:
    """A vector env's info as one dict. A list of dicts is merged, and anything else dropped."""
    if isinstance(infos, Mapping):
        return infos
    merged: dict[str, Any] = {}
    if isinstance(infos, list | tuple) or (arrays.is_text_array(infos) and infos.ndim == 1):
        for env, info in enumerate(infos):
            if isinstance(info, Mapping):
                for key, value in info.items():
                    merged.setdefault(key, np.full(len(infos), None))[env] = value
    return merged
