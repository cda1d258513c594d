"""Building one wrapped env, here or in a worker."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from ppo.config.keys import Config
from ppo.envs.games.adapting import as_game
from ppo.envs.infos import InfoReader
from ppo.envs.layers import pettingzoo_base
from ppo.envs.making import atari, copies, inspection
from ppo.envs.making.arguments import typed_arguments
from ppo.envs.making.numbering import check_index_kwarg
from ppo.envs.making.registry import (
    Env,
    construct,
    describe_failure,
    env_arguments,
    find_env,
    find_wrappers,
)
from ppo.envs.simulators.table import adapted, is_whole_batch
from ppo.envs.simulators.task import Task
from ppo.envs.tasks.tasks import Tasks
from ppo.envs.wrappers import ActionRepeat
from ppo.errors import ConfigError, PPOError
from ppo.system.extras import require

EnvSource = Callable[..., Env | VectorEnv[Any, Any, Any]] | VectorEnv[Any, Any, Any]


class EnvBuilder:
    """Builds a new env, with its arguments, tasks and wrappers, on each call.

    `source` is an env function that stands in for `env.id`. If it returns a whole vector env, that
    is passed on unwrapped, and a simulator in its adapter. `first_env` is the number of env 0 among
    all live copies: those of all ranks, and then the evaluation's. `count` is the number of envs
    in a simulator that is built here.
    """

    def __init__(
        self,
        config: Config,
        source: Any = None,
        evaluating: bool = False,
        first_env: int = 0,
        count: int = 1,
    ) -> None:
        check_source(source, evaluating)
        self.config = config
        self._evaluating, self._first_env, self._count = evaluating, first_env, count
        self._in_worker = False
        self._source = find_env(config) if source is None else source
        self.spec = self._source if isinstance(self._source, EnvSpec) else None
        self._wrappers = find_wrappers(config)
        self._kwargs = env_arguments(self._source, config) if config.env.kwargs else {}
        if config.env.index_kwarg is not None:
            check_index_kwarg(config, self._source)
        if config.env.atari:
            if not atari.is_atari(self.spec):
                raise ConfigError("needs an Atari env.id, such as ALE/Pong-v5", "env.atari")
            if "frameskip" in self._kwargs:
                raise ConfigError("env.atari sets the frame skip", "env.kwargs.frameskip")
            require("cv2", "atari", "Atari preprocessing", "env.atari")
            self._kwargs = self._kwargs | {"frameskip": 1}

    @property
    def builds_a_simulator(self) -> bool:
        """Whether `env.id` names a simulator's task. What a function builds shows only later."""
        return isinstance(self._source, Task)

    @cached_property
    def tasks(self) -> Tasks | None:
        return Tasks(self.config, self._evaluating) if self.config.env.tasks.embeddings else None

    @cached_property
    def _open_copies(self) -> copies.OpenCopies:
        return copies.OpenCopies(self._source)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the tasks, whose files a worker maps for itself, or the open envs."""
        local = ("tasks", "_open_copies")
        state = {name: value for name, value in vars(self).items() if name not in local}
        return state | {"_in_worker": True}

    def __call__(self, index: int = 0) -> Any:
        """Build env number `index` of this rank."""
        given = self._arguments_of(index)
        with self._explaining_failure(self._first_env + index):
            env = adapted(self._make(given), self._count)
        if not isinstance(env, VectorEnv) and pettingzoo_base(env) is None:
            inspection.require_gymnasium_env(env)
        if copies.is_in_use(env):  # it is left open, for the sake of its first user
            raise ConfigError(
                "the env function must build a new env on every call, but it returned a "
                f"{type(env.unwrapped).__name__} that is in use already, by this agent or by one "
                f"that has not been closed. {copies.advice(self.config, self._evaluating)}"
            )
        if (shared := copies.shared_inner_env(env)) is not None:
            self.config.origin.warn_once(
                f"{shared} is one and the same env in several copies. If they step it, episodes "
                "and scores are mixed up: build one for each, or set env.num_envs=1 and "
                "eval.source=training."
            )
        with ExitStack() as on_failure:
            on_failure.callback(env.close)
            if isinstance(env, VectorEnv):
                inspection.inspect_vector_env(env, self.config)
            else:
                with self._explaining_failure(self._first_env + index):
                    env = self._wrap(env, self._first_env + index)
                if index == 0:
                    inspection.warn_of_wrappers(env, self.config)
                    if not self._evaluating:
                        inspection.warn_of_raw_atari(env, self.config)
            on_failure.pop_all()
        self._open_copies.add(env)
        return env

    def _arguments_of(self, index: int) -> dict[str, Any]:
        """The arguments that differ from copy to copy: its number, and its tasks."""
        number = self._first_env + index
        given = {}
        if self.tasks is not None:
            # An evaluation deals the targets out alike, however many envs there are in training.
            given = self.tasks.arguments(index if self._evaluating else number)
        if self.config.env.index_kwarg is not None:
            given[self.config.env.index_kwarg] = number
        return given

    def _make(self, given: dict[str, Any]) -> Any:
        key = "env.kwargs" if self.config.env.kwargs else "env.id"
        maker: Any = self._source if self.spec is None else partial(gym.make, self.spec)
        if isinstance(maker, Task):
            maker = partial(maker, self._count)
        try:
            return construct(partial(maker, **given), key, self._kwargs)
        except ConfigError as error:
            if f"keyword argument {self.config.env.index_kwarg!r}" in error.message:
                error.key = "env.index_kwarg"
            raise

    def _wrap(self, env: Env, number: int) -> Env:
        if self.config.env.atari:
            env = atari.preprocess(env)
        for position, wrapper in enumerate(self._wrappers):
            kwargs = self.config.env.wrappers[position].kwargs
            key = f"env.wrappers.{position}.kwargs"
            if (
                pettingzoo_base(env)
                and isinstance(wrapper, type)
                and issubclass(wrapper, gym.Wrapper)
            ):
                message = "is a Gymnasium wrapper, and the env is PettingZoo's, which has its own"
                raise ConfigError(message, f"env.wrappers.{position}")
            env = construct(wrapper, key, typed_arguments(kwargs, [wrapper], key), env)
        if pettingzoo_base(env) is not None:
            return as_game(env, self.config, number)
        if (repeat := self.config.env.action_repeat) == 1:
            return env
        infos = InfoReader(self.config) if self.config.critic_info_keys else None
        return ActionRepeat(env, repeat, self.config.env.action_mask, infos)

    @contextmanager
    def _explaining_failure(self, number: int) -> Iterator[None]:
        """Say what to do if a copy cannot be built, where other copies may be in its way."""
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = error.__cause__ if isinstance(error, PPOError) else error
            if cause is None or not self._may_be_crowded_out(number, cause):
                raise
            which = "the evaluation's copy" if self._evaluating else f"copy {number}"
            raise ConfigError(
                f"{which} of the env could not be built: {describe_failure(cause)}. Another copy "
                f"may be in its way. {copies.advice(self.config, self._evaluating)}"
            ) from cause

    def _may_be_crowded_out(self, number: int, cause: BaseException) -> bool:
        """Whether another live copy can be the reason why copy `number` has failed."""
        if isinstance(cause, TypeError | ImportError):  # a wrong argument fails in every copy
            return copies.has_open_copy(self._source) and number > self._first_env
        is_mistake = isinstance(cause, FileNotFoundError | NameError | AttributeError)
        if is_mistake and self.config.env.index_kwarg is None:  # unless another copy has worked
            return copies.has_open_copy(self._source)
        # Workers start together, so that copy 0 need not be the first to be built.
        racing = self._in_worker and self.config.env.num_envs > 1
        return number > 0 or racing or copies.has_open_copy(self._source)


def check_source(source: Any, evaluating: bool) -> None:
    """Refuse a value of `env=`, or of `eval_env=`, from which no env can be built."""
    if source is None or callable(source) or is_whole_batch(source):
        return
    argument, key = ("eval_env", "eval.env.id") if evaluating else ("env", "env.id")
    if isinstance(source, str):
        remedy = f"An id belongs in the config: {key}={source}"
    else:
        remedy = f"For example: {argument}=lambda: gym.make('CartPole-v1')"
    raise ConfigError(
        f"{argument}= takes a function that builds a new env, or a VectorEnv, not a "
        f"{type(source).__name__}. {remedy}"
    )
