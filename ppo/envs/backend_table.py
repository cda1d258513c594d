"""The table of backends: how each is opened, and what it cannot do."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from gymnasium.envs.registration import EnvSpec

from ppo.config.keys import Config
from ppo.envs.backend import Backend
from ppo.envs.backends.envpool import open_envpool
from ppo.envs.backends.native import open_native
from ppo.envs.backends.sync import open_sync
from ppo.envs.backends.vector import VectorBackend
from ppo.envs.making.atari import is_atari
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.workers.process_backend import ProcessBackend
from ppo.errors import ConfigError


class Feature(Enum):
    """Something about a run that not every backend supports."""

    WRAPPERS = auto()
    ACTION_REPEAT = auto()
    TASKS = auto()
    RESTARTS = auto()
    UNREGISTERED_ENV = auto()  # a class or a function, not an id in Gymnasium's registry
    NO_VECTOR_IMPLEMENTATION = auto()
    RAW_ATARI = auto()  # an Atari game without env.atari


def features_of(config: Config, spec: EnvSpec | None) -> set[Feature]:
    """The features that a run uses. `spec` is the env's registration, if it has one."""
    in_use = {
        Feature.WRAPPERS: bool(config.env.wrappers),
        Feature.ACTION_REPEAT: config.env.action_repeat > 1,
        Feature.TASKS: bool(config.env.tasks.embeddings),
        Feature.RESTARTS: config.env.max_restarts > 0,
        Feature.UNREGISTERED_ENV: spec is None,
        Feature.NO_VECTOR_IMPLEMENTATION: spec is None or spec.vector_entry_point is None,
        Feature.RAW_ATARI: is_atari(spec) and not config.env.atari,
    }
    return {feature for feature, used in in_use.items() if used}


@dataclass(frozen=True)
class Refusal:
    """The error message for a run that uses any of `features`."""

    features: set[Feature]
    message: str


@dataclass(frozen=True)
class BackendKind:
    """One value of `env.backend`."""

    # Opens that many envs. It raises ConfigError for what shows only once the env is known.
    open: Callable[[EnvBuilder, int], Backend]
    # Checked in order, before `open` is called.
    refusals: tuple[Refusal, ...] = ()
    # Whether it steps the plain Gymnasium env. If not, evaluations use the sync backend instead.
    steps_plain_envs: bool = False
    # Whether it ends an env that takes longer than env.step_timeout.
    enforces_timeout: bool = False

    def obstacle(self, builder: EnvBuilder) -> str | None:
        """The message of the first refusal that applies to the builder's env, if any does."""
        in_use = features_of(builder.config, builder.spec)
        for refusal in self.refusals:
            if refusal.features & in_use:
                return refusal.message
        return None


BACKENDS = {
    "sync": BackendKind(open_sync, steps_plain_envs=True),
    "process": BackendKind(ProcessBackend, steps_plain_envs=True, enforces_timeout=True),
    "native": BackendKind(
        open_native,
        refusals=(
            Refusal(
                {Feature.NO_VECTOR_IMPLEMENTATION},
                "cannot be native: the env has no vector implementation",
            ),
            Refusal(
                {Feature.WRAPPERS, Feature.ACTION_REPEAT, Feature.TASKS},
                "cannot be native: a vector implementation takes no env.wrappers or "
                "env.action_repeat, nor env.tasks",
            ),
            Refusal(
                {Feature.RESTARTS},
                "cannot be native: a vector implementation cannot replace one env, as "
                "env.max_restarts asks",
            ),
            Refusal(
                {Feature.RAW_ATARI},
                "cannot be native: ALE's vector env always preprocesses, so it needs "
                "env.atari=true",
            ),
        ),
    ),
    "envpool": BackendKind(
        open_envpool,
        refusals=(
            Refusal(
                {Feature.UNREGISTERED_ENV, Feature.WRAPPERS, Feature.ACTION_REPEAT},
                "envpool needs a registered env.id, and takes no env.wrappers or env.action_repeat",
            ),
            Refusal(
                {Feature.RESTARTS, Feature.TASKS},
                "envpool takes neither env.max_restarts nor env.tasks",
            ),
        ),
    ),
}


def check_vector_env(envs: VectorBackend, config: Config) -> None:
    """Refuse the keys that need control over single envs, when the env is a whole vector env.

    A vector env has no row in the table, since it is the user's env that makes it one, and not
    `env.backend`. So the error names the key that cannot be applied.
    """
    in_use = features_of(config, envs.envs.spec)
    needs_single_envs = {
        "env.wrappers": Feature.WRAPPERS in in_use,
        "env.action_repeat": Feature.ACTION_REPEAT in in_use,
        "env.stuck.action": config.env.stuck.action == "truncate" and not envs.can_restart,
        "env.tasks": Feature.TASKS in in_use and not config.env.tasks.variable_target,
        "env.max_restarts": Feature.RESTARTS in in_use,
        "env.backend": config.env.backend not in ("auto", "native"),
    }
    kind, remedy = type(envs.envs).__name__, "Pass a function that builds one env instead"
    if envs.is_simulator:
        kind, remedy = "simulator", "Leave it out, or do the same in a function that builds it"
    for key, needed in needs_single_envs.items():
        if needed:
            raise ConfigError(
                f"cannot be applied to a {kind}, whose envs all step together. {remedy}",
                key,
            )
