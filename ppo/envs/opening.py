"""Choosing and opening the backend for a config, and perhaps for an env passed from Python."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

from gymnasium.vector import VectorEnv

from ppo.config.keys import Config, EnvConfig
from ppo.envs.backend import Backend
from ppo.envs.backend_table import BACKENDS, check_vector_env
from ppo.envs.backends.native import matches_plain_env
from ppo.envs.backends.simulator import open_vector
from ppo.envs.backends.vector import VectorBackend
from ppo.envs.making.builder import EnvBuilder, EnvSource
from ppo.envs.making.inspection import inspect_vector_env
from ppo.envs.quiet import QuietBackend, silence
from ppo.envs.simulators.table import adapted, is_whole_batch
from ppo.envs.workers.timing import judge_workers, workers_obstacle
from ppo.errors import ConfigError, PPOError, warn


def open_envs(
    config: Config,
    count: int,
    source: EnvSource | None = None,
    evaluating: bool = False,
    *,
    first_env: int = 0,
) -> Backend:
    """Open `count` envs on the backend that the config names, or that suits it best.

    The result may have another number: a vector env brings its own, and an evaluation has equally
    many envs for each target of `env.tasks`. `source` stands in for `env.id`. `first_env` is the
    number of env 0 among those of all ranks.
    """
    with silence() if config.env.quiet else nullcontext(), ExitStack() as on_failure:
        if is_whole_batch(source):
            envs = _borrow(adapted(source, count), config)
        else:
            builder = EnvBuilder(config, source, evaluating, first_env, count)
            if builder.tasks is not None:
                count = builder.tasks.env_count(count, config.env.num_envs)
            envs = _choose_and_open(builder, count, evaluating, from_python=source is not None)
        on_failure.callback(envs.close)
        if isinstance(envs, VectorBackend):
            check_vector_env(envs, config)
        if _sets_timeout(config) and not _enforces_timeout(envs) and not evaluating:
            warn(f"env.step_timeout has no effect: it needs env.backend: process, not {envs.name}.")
        on_failure.pop_all()
    return QuietBackend(envs) if config.env.quiet else envs


def _borrow(source: VectorEnv[Any, Any, Any], config: Config) -> Backend:
    """A backend around a vector env that the user has built, and will close."""
    if config.env.kwargs:
        raise ConfigError("has no effect on a vector env that is already built", "env.kwargs")
    if config.env.tasks.embeddings:
        raise ConfigError("has no effect on a vector env that is already built", "env.tasks")
    inspect_vector_env(source, config)
    return open_vector(source, config, owned=False)


def _choose_and_open(
    builder: EnvBuilder, count: int, evaluating: bool, from_python: bool
) -> Backend:
    config = builder.config
    name = config.env.backend
    if builder.builds_a_simulator:  # `check_vector_env` then refuses the keys that cannot apply
        return _open_by_name("sync", builder, count)
    if name != "auto":
        if evaluating and not BACKENDS[name].steps_plain_envs:
            name = "sync"  # a score is that of the plain env, whichever implementation trained
        return _open_by_name(name, builder, count)
    if (config.env.max_restarts or _sets_timeout(config)) and not from_python:
        reason = "only workers survive an env that exits or hangs"
        with _blaming_the_need_for_workers(config):
            return _open_by_name("process", builder, count, reason)
    if evaluating:
        return _open_by_name("sync", builder, count)
    return _open_fastest(builder, count, from_python)


@contextmanager
def _blaming_the_need_for_workers(config: Config) -> Iterator[None]:
    """Where `auto` has chosen workers and they cannot be had, name the key that asked for them."""
    try:
        yield
    except ConfigError as error:
        if error.key == "env.backend":
            error.key = "env.max_restarts" if config.env.max_restarts else "env.step_timeout"
        raise


def _open_by_name(name: str, builder: EnvBuilder, count: int, reason: str | None = None) -> Backend:
    """Open a backend of the table. `reason` says why `auto` chose it."""
    kind = BACKENDS[name]
    if obstacle := kind.obstacle(builder):
        raise ConfigError(obstacle, "env.backend")
    envs = kind.open(builder, count)
    if reason is not None and envs.name == name:  # an env function may have built a vector env
        envs.reason = reason
    return envs


def _open_fastest(builder: EnvBuilder, count: int, from_python: bool) -> Backend:
    """Open the fastest backend that leaves the env the same env.

    That is never envpool: it is another implementation, which the user must ask for.
    """
    config = builder.config
    if not BACKENDS["native"].obstacle(builder) and matches_plain_env(builder):
        return _open_by_name("native", builder, count, "the env's own vector implementation")
    reason = workers_obstacle(config, count, from_python)
    if reason is None:
        if isinstance(trial := builder(), VectorEnv):
            return open_vector(trial, config, owned=True)
        with closing(trial):
            worthwhile, reason = judge_workers(trial, config, count)
        if worthwhile:
            try:
                return _open_by_name("process", builder, count, reason)
            except PPOError as error:
                reason = f"it cannot be built in a worker: {str(error).splitlines()[-1]}"
    return _open_by_name("sync", builder, count, reason)


def _sets_timeout(config: Config) -> bool:
    """Whether the user has chosen a timeout, as opposed to leaving the default."""
    return config.env.step_timeout not in (None, EnvConfig().step_timeout)


def _enforces_timeout(envs: Backend) -> bool:
    return envs.name in BACKENDS and BACKENDS[envs.name].enforces_timeout
