"""A simulator's task that `env.id` names, and the settings that `env.kwargs` gives it."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

from ppo.config.keys import Config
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
        if "num_envs" in kwargs:
            raise ConfigError("write env.num_envs in its place", "env.kwargs.num_envs")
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
    for name, value in settings.items():
        if name not in fields:
            known = [str(field) for field in fields]
            hint = did_you_mean(name, known) or f" It has: {', '.join(known)!s:.600}"
            raise ConfigError(f"the task's config has no such setting.{hint}", f"{key}.{name}")
        old = fields[name]
        is_section = isinstance(old, MutableMapping) or hasattr(old, "__dict__")
        if is_section and isinstance(value, Mapping):
            apply_settings(old, value, f"{key}.{name}")
        elif isinstance(old, int | float) and not isinstance(value, int | float | None):
            wanted = "true or false" if isinstance(old, bool) else "a number"
            raise ConfigError(f"expected {wanted}, got {value!r:.80}", f"{key}.{name}")
        else:
            is_tuple = isinstance(old, tuple) and isinstance(value, list)
            fields[name] = tuple(value) if is_tuple else value
