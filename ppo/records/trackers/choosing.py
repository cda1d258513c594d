"""From `run.loggers` to the trackers' classes, with their arguments checked."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ppo.config.keys import Config, LoggerConfig
from ppo.config.references import import_object
from ppo.errors import ConfigError, did_you_mean
from ppo.records.sinks.sink import LogStart, Sink
from ppo.records.trackers.mlflow_sink import prepare_mlflow
from ppo.records.trackers.wandb_sink import prepare_wandb, wandb_expects_tensorboard
from ppo.system.extras import require
from ppo.system.seeding import isolated_randomness

# Each takes the logger's kwargs, and runs in the trainer's thread. What it returns opens the sink,
# in the tracker's own thread.
TRACKERS: dict[str, Callable[[dict[str, Any]], functools.partial[Any]]] = {
    "wandb": prepare_wandb,
    "mlflow": prepare_mlflow,
}


@dataclass(frozen=True)
class Tracker:
    """One of `run.loggers`, not yet opened."""

    name: str
    open: Callable[[LogStart], Sink]


def choose_trackers(config: Config) -> list[Tracker]:
    """Import each of `run.loggers`, or raise a ConfigError. No tracker is contacted."""
    loggers = list(config.run.loggers)
    names = [logger.id.lower() for logger in loggers]
    if "wandb" in sys.modules and "wandb" not in names and wandb_expects_tensorboard():
        loggers.append(LoggerConfig(id="wandb"))
    return [_choose(each, f"run.loggers.{i}", config) for i, each in enumerate(loggers)]


@isolated_randomness(0)  # a library may draw random numbers as it is imported
def _choose(logger: LoggerConfig, key: str, config: Config) -> Tracker:
    name, kwargs = logger.id, copy.deepcopy(logger.kwargs)
    if name.lower() in TRACKERS:
        name = name.lower()
        require(name, name, "This logger", key)
        prepare = TRACKERS[name]
    elif ":" in name:
        prepare = functools.partial(_prepare_own, _import_class(name, key, config))
    else:
        raise ConfigError(
            f"expected {', '.join(TRACKERS)} or module:Class, got {name!r}."
            f"{did_you_mean(name, TRACKERS)} TensorBoard and results.csv are always written",
            key,
        )
    try:
        open_sink = prepare(kwargs)
        inspect.signature(open_sink.func).bind(None, **open_sink.keywords)
    except TypeError as error:
        message = f"{name} is built from a ppo.LogStart and these kwargs, but: {error}"
        raise ConfigError(message, f"{key}.kwargs") from None
    return Tracker(name, open_sink)


def _import_class(name: str, key: str, config: Config) -> Any:
    found = import_object(name, key, config.python_path)
    if not isinstance(found, type) or getattr(found, "scalars", Sink.scalars) is Sink.scalars:
        raise ConfigError(f"{name} must be a ppo.Sink class with scalars(metrics, moment)", key)
    return found


def _prepare_own(kind: Any, kwargs: dict[str, Any]) -> functools.partial[Any]:
    return functools.partial(kind, **kwargs)
