"""A simulator's task that `env.id` names, and the settings that `env.kwargs` gives it."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from pydantic import TypeAdapter

from ppo.config.keys import Config
from ppo.config.scalars import to_number
from ppo.errors import ConfigError, did_you_mean

ENVS_ON_A_GPU, ENVS_ON_A_CPU = 1024, 64  # for each rank, unless env.num_envs is written


@dataclass(frozen=True)
class Task:
    """Builds a simulator. `build` takes the name, the number of envs, the device and settings."""

    name: str
    build: Callable[[str, int, str, dict[str, Any]], Any]
    config: Config

    @property
    def usual_count(self) -> int:
        return ENVS_ON_A_CPU if simulator_device(self.config) == "cpu" else ENVS_ON_A_GPU

    def __call__(self, count: int, /, **kwargs: Any) -> Any:
        scene = kwargs.get("scene")
        if "num_envs" in kwargs or (isinstance(scene, Mapping) and "num_envs" in scene):
            raise ConfigError("write env.num_envs in place of its num_envs", "env.kwargs")
        settings = {key: value for key, value in kwargs.items() if key != "device"}
        return self.build(self.name, count, simulator_device(self.config), settings)


def simulator_device(config: Config) -> str:
    """Return `env.kwargs.device`, or else this process's GPU if the run may use one."""
    wanted = config.env.kwargs.get("device") or ("cpu" if config.run.device == "cpu" else None)
    if wanted in (None, "cuda") and (gpu := current_gpu()):
        return gpu
    return str(wanted or "cpu")


def current_gpu() -> str | None:
    import torch

    return f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else None


def require_known(name: str, known: list[str], family: str) -> None:
    """Raise a ConfigError unless `name` is among a simulator's tasks."""
    if name not in known:
        hint = did_you_mean(name, known) or f" Its tasks: {', '.join(known)!s:.600}"
        raise ConfigError(f"{family} has no task {name!r}.{hint}", "env.id")


def apply_settings(target: Any, settings: Mapping[str, Any], key: str = "env.kwargs") -> None:
    """Write nested settings into a task's config, which is made of objects and dicts."""
    fields = target if isinstance(target, MutableMapping) else vars(target)
    for dotted, value in settings.items():
        name, _, rest = str(dotted).partition(".")
        if rest:
            value = {rest: value}
        if name not in fields:
            known = [str(field) for field in fields]
            hint = did_you_mean(name, known) or f" It has: {', '.join(known)!s:.600}"
            raise ConfigError(f"the task's config has no such setting.{hint}", f"{key}.{name}")
        if _is_section(fields[name]) and isinstance(value, Mapping):
            apply_settings(fields[name], value, f"{key}.{name}")
        else:
            fields[name] = _in_place_of(fields[name], value, f"{key}.{name}")


def _is_section(value: Any) -> bool:
    return isinstance(value, MutableMapping) or (hasattr(value, "__dict__") and not callable(value))


def _in_place_of(old: Any, value: Any, key: str) -> Any:
    """Return `value` in the form of the `old` one, or raise if it cannot stand for that."""
    if value is None:  # which switches a term or a part of the scene off
        return None
    if isinstance(old, int | float):
        kind = bool if isinstance(old, bool) else float
        try:
            if isinstance(value, str) and kind is float:
                return to_number(value)
            parsed = TypeAdapter(kind).validate_python(value)
        except ValueError:
            wanted = "true or false" if kind is bool else "a number"
            raise ConfigError(f"expected {wanted}, got {value!r:.80}", key) from None
        return parsed if kind is bool else value
    if _is_section(old) and not isinstance(old, str | Enum):
        names = ", ".join(map(str, old if isinstance(old, Mapping) else vars(old)))
        raise ConfigError(f"expected a mapping of some of: {names:.600}", key)
    return tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value
