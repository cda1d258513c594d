"""The table of simulators. A new one is a file with an adapter and perhaps `find`, and a row."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import VectorEnv

from ppo.config.keys import Config
from ppo.envs.simulators import brax, done_flags, isaac_lab, maniskill, mjlab
from ppo.envs.simulators.adapter import Simulator

# Each returns the builder of a task that `env.id` names, or None if that is not one of its own.
_FINDERS = (mjlab.find, isaac_lab.find, brax.find, maniskill.find)
# The first adapter whose `recognises` accepts a built env is used.
_ADAPTERS: tuple[type[Simulator], ...] = (
    done_flags.DoneFlags,
    brax.Brax,
    maniskill.ManiSkill,
    mjlab.Mjlab,
    isaac_lab.IsaacLab,
    Simulator,
)


def find_task(name: str, config: Config) -> Callable[..., Any] | None:
    """Return the function that builds a simulator's task, if `name` is one."""
    return next(filter(None, (find(name, config) for find in _FINDERS)), None)


def looks_like_a_task(env_id: str | None) -> bool:
    """Whether an id bears a simulator's mark, as all but ManiSkill's do. Nothing is imported."""
    name = (env_id or "").rpartition(":")[2]
    return name.startswith(("Mjlab-", "brax/", "playground/", *isaac_lab.PREFIXES))


def adapted(env: Any, count: int) -> Any:
    """Return a simulator in its adapter, and any other env as it is.

    `count` is the number of envs for a simulator that has none of its own.
    """
    kind = _adapter_of(env)
    return env if kind is None else kind(env, count)


def is_whole_batch(source: Any) -> bool:
    """Whether `source` is a vector env or a simulator that has been built already."""
    return isinstance(source, VectorEnv) or _adapter_of(source) is not None


def _adapter_of(env: Any) -> type[Simulator] | None:
    if env is None or isinstance(env, Simulator | type):
        return None
    return next((kind for kind in _ADAPTERS if kind.recognises(env)), None)
