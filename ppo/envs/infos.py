"""Reading numbers from `info`. Only a key that the config names must hold one."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.errors import PPOError

SUCCESS_KEYS = ("is_success", "success")
LIVES_KEY = "lives"


class InfoReader:
    """Reads the watched keys of `info` into a Step's `info`: floats, and NaN for no value.

    In a critic's stream, no value counts as 0. So a NaN that the env itself reports there is read
    as infinity, which stops the run.
    """

    def __init__(self, config: Config) -> None:
        lives = [LIVES_KEY] if config.env.terminal_on_life_loss else []
        self._named = [*lives, *config.kept_info_keys]
        self._streams = set(config.critic_info_keys.values())
        self.has_streams = bool(self._streams)
        self.keys = list(dict.fromkeys([*SUCCESS_KEYS, *self._named]))
        # The keys of `info` itself under which a watched value may lie.
        self.outer_keys = {outer for key in self.keys for outer, _ in _splits(key)} | {*self.keys}

    def read_one(self, info: Mapping[str, Any], env: int, count: int, into: dict[str, Any]) -> None:
        """Add the values of one env out of `count`."""
        for key in self.keys:
            if (number := self._number(key, _look_up(info, key))) is not None:
                if key not in into:
                    into[key] = np.full(count, np.nan)
                into[key][env] = number

    def add_up_streams(self, info: Mapping[str, Any], sums: dict[str, float]) -> None:
        """Add the values that feed a critic to their `sums`."""
        for key in self._streams:
            if (number := self._number(key, _look_up(info, key))) is not None:
                sums[key] = sums.get(key, 0.0) + number

    def read_batch(
        self, infos: Mapping[str, Any], envs: Array, into: dict[str, Array]
    ) -> dict[str, Array]:
        """Add the values in a vector env's info, for `envs` alone."""
        for key in self.keys:
            holder, name = _holder_of(infos, key, batched_info)
            if name in holder and (values := self._numbers(key, holder[name], envs)) is not None:
                reported = envs & reporting_envs(holder, name, envs)
                into[key] = arrays.namespace(envs).where(reported, values, into.get(key, np.nan))
        return into

    def _number(self, key: str, value: Any) -> float | None:
        if value is None:
            return None
        try:
            number = float(arrays.to_numpy(value).item())
        except Exception:  # an object of the env's own may raise anything
            self._refuse_if_named(key, value)
            return None
        return math.inf if math.isnan(number) and key in self._streams else number

    def _numbers(self, key: str, values: Any, envs: Array) -> Array | None:
        """A float for each env, or None if no env gave one."""
        holds_objects = isinstance(values, np.ndarray) and values.dtype == object
        one_by_one = (holds_objects and values.ndim) or isinstance(values, list | tuple)
        if one_by_one:
            numbers = [self._number(key, value) for value in values]
            if all(number is None for number in numbers):
                return None
            values = [math.nan if number is None else number for number in numbers]
        try:
            converted = arrays.convert(values, envs, float)
            if key in self._streams and not one_by_one:
                library = arrays.namespace(envs)
                converted = library.where(library.isnan(converted), math.inf, converted)
            return converted.reshape(len(envs)) if converted.ndim else converted  # one for all
        except Exception:
            self._refuse_if_named(key, values)
            return None

    def _refuse_if_named(self, key: str, value: Any) -> None:
        if key in self._named and value is not None:
            raise PPOError(
                f"info[{key!r}] is logged, so it must be one number, not {value!r:.80}"
            ) from None


def _look_up(info: Mapping[str, Any], key: str) -> Any:
    """Return the value of a key, which may be dotted, in one env's info; None if it has none."""
    if "." in key:
        info, key = _holder_of(info, key, lambda inner: inner if isinstance(inner, Mapping) else {})
    return info.get(key)


def _holder_of(
    info: Mapping[str, Any], key: str, as_mapping: Callable[[Any], Mapping[str, Any]]
) -> tuple[Mapping[str, Any], str]:
    """Follow a dotted key into nested dicts, and return the last of them with the name in it.

    A key that holds the dots itself comes first.
    """
    if key not in info:
        for outer, rest in _splits(key):
            if outer in info:
                holder, name = _holder_of(as_mapping(info[outer]), rest, as_mapping)
                if name in holder:
                    return holder, name
    return info, key


def _splits(key: str) -> list[tuple[str, str]]:
    """Return what stands before and after each dot."""
    return [(key[:at], key[at + 1 :]) for at, letter in enumerate(key) if letter == "."]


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
