"""From a config, and perhaps an env passed from Python, to the backend that suits them."""

from contextlib import ExitStack, closing, nullcontext
from typing import Any, cast

from gymnasium.vector import VectorEnv

from ppo.config.keys import Config, EnvConfig
from ppo.envs.backend import Backend
from ppo.envs.backends.envpool import PoolBackend
from ppo.envs.backends.native import native_obstacle, open_native
from ppo.envs.backends.sync import SyncBackend
from ppo.envs.backends.vector import VectorBackend
from ppo.envs.making.builder import EnvBuilder, EnvSource
from ppo.envs.quiet import QuietBackend, silence
from ppo.envs.workers.process_backend import ProcessBackend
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
    """About `count` envs: a vector env has its own number, and tasks are evaluated evenly.

    `source` stands in for `env.id`. `first_env` is the number of env 0 among those of all ranks.
    """
    with silence() if config.env.quiet else nullcontext(), ExitStack() as on_failure:
        envs = _open(config, count, source, evaluating, first_env)
        on_failure.callback(envs.close)
        if isinstance(envs, VectorBackend):
            _check_vector_keys(envs, config)
        if _has_own_timeout(config) and envs.name != "process" and not evaluating:
            warn(f"env.step_timeout has no effect: it needs env.backend: process, not {envs.name}.")
        on_failure.pop_all()
    return cast(Backend, QuietBackend(envs)) if config.env.quiet else envs


def _open(
    config: Config, count: int, source: EnvSource | None, evaluating: bool, first_env: int
) -> Backend:
    if isinstance(source, VectorEnv):
        if config.env.kwargs:
            raise ConfigError("has no effect on a vector env that is already built", "env.kwargs")
        if config.env.tasks.embeddings:
            raise ConfigError("has no effect on a vector env that is already built", "env.tasks")
        return VectorBackend(source, config, owned=False)
    builder = EnvBuilder(config, source, evaluating, first_env)
    backend = config.env.backend
    if builder.tasks is not None:
        count = builder.tasks.env_count(count, config.env.num_envs)
    guarded = config.env.max_restarts or _has_own_timeout(config)
    if backend == "auto" and guarded and source is None:
        envs = ProcessBackend(builder, count)
        envs.reason = "only workers survive an env that exits or hangs"
        return envs
    if evaluating and backend != "process":
        backend = "sync"  # the plain Gymnasium env, whichever implementation trained the policy
    if backend == "auto":
        return _open_fastest(builder, count, from_python=source is not None)
    if backend == "sync":
        return _open_here(builder, count)
    if backend == "process":
        return ProcessBackend(builder, count)
    if backend == "native":
        if obstacle := native_obstacle(builder.spec, config, trusted_only=False):
            raise ConfigError(f"cannot be native: {obstacle}", "env.backend")
        assert builder.spec is not None
        return open_native(builder.spec, config, count)
    if builder.spec is None or config.env.wrappers or config.env.action_repeat > 1:
        message = (
            "envpool needs a registered env.id, and takes no env.wrappers or env.action_repeat"
        )
        raise ConfigError(message, "env.backend")
    if config.env.max_restarts or builder.tasks is not None:
        message = "envpool takes neither env.max_restarts nor env.tasks"
        raise ConfigError(message, "env.backend")
    with closing(builder()) as model:
        return PoolBackend(builder.spec, model, config, count)


def _has_own_timeout(config: Config) -> bool:
    return config.env.step_timeout not in (None, EnvConfig().step_timeout)


def _open_fastest(builder: EnvBuilder, count: int, from_python: bool) -> Backend:
    """Never envpool: it is another implementation, which the user must ask for."""
    config = builder.config
    envs: Backend
    if builder.spec and not native_obstacle(builder.spec, config, trusted_only=True):
        envs = open_native(builder.spec, config, count)
        envs.reason = "the env's own vector implementation"
        return envs
    reason = workers_obstacle(config, count, from_python)
    if reason is None:
        if isinstance(trial := builder(), VectorEnv):
            return VectorBackend(trial, config, owned=True)
        with closing(trial):
            worthwhile, reason = judge_workers(trial, config, count)
        if worthwhile:
            try:
                envs = ProcessBackend(builder, count)
            except PPOError as error:
                reason = f"it cannot be built in a worker: {str(error).splitlines()[-1]}"
            else:
                envs.reason = reason
                return envs
    envs = _open_here(builder, count)
    if not isinstance(envs, VectorBackend):
        envs.reason = reason
    return envs


def _open_here(builder: EnvBuilder, count: int) -> Backend:
    config = builder.config
    with ExitStack() as on_failure:
        built: list[Any] = []
        while len(built) < count and not (built and isinstance(built[0], VectorEnv)):
            built.append(builder(len(built)))
            on_failure.callback(built[-1].close)
        envs: Backend
        if isinstance(built[0], VectorEnv):
            envs = VectorBackend(built[0], config, owned=True)
        else:
            envs = SyncBackend(built, builder, config)
        on_failure.pop_all()
    return envs


def _check_vector_keys(envs: VectorBackend, config: Config) -> None:
    """Refuse the keys that need control over each single env."""
    needs_single_envs = {
        "env.wrappers": bool(config.env.wrappers),
        "env.action_repeat": config.env.action_repeat > 1,
        "env.stuck.action": config.env.stuck.action == "truncate" and not envs.can_restart,
        "env.tasks": bool(config.env.tasks.embeddings) and not config.env.tasks.variable_target,
        "env.max_restarts": config.env.max_restarts > 0,
        "env.backend": config.env.backend not in ("auto", "native"),
    }
    for key, needed in needs_single_envs.items():
        if needed:
            raise ConfigError(
                f"cannot be applied to a {type(envs.envs).__name__}, whose envs all step "
                "together. Pass a function that builds one env instead",
                key,
            )
