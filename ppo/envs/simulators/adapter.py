"""`Simulator`: the adapter for a user's own batched env, and the base class of the others."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.simulators.foreign_spaces import gymnasium_space
from ppo.envs.simulators.jax_arrays import from_jax, is_jax_array
from ppo.errors import ConfigError
from ppo.spaces.kinds import Space

StepResult = tuple[Any, Any, Any, Any, dict[str, Any]]

_MOST_WRAPPERS = 50


def nested_envs(env: Any) -> Iterator[Any]:
    """Yield a simulator's wrappers from the outermost, and then the simulator itself."""
    for _ in range(_MOST_WRAPPERS):
        yield env
        if isinstance(env, Env) and not isinstance(env, Wrapper):
            return  # whatever envs it holds are its own affair
        fields = getattr(env, "__dict__", {})
        env = fields.get("env", fields.get("_env"))
        if inspect.getattr_static(env, "step", None) is None:
            return


def attribute(env: Any, name: str) -> Any:
    """Return an attribute of the outermost wrapper that has it, or None."""
    for layer in nested_envs(env):
        # The __getattr__ of a user's env may raise anything, or ask a robot.
        if inspect.getattr_static(layer, name, None) is not None:
            with suppress(AttributeError):
                return getattr(layer, name)
    return None


class Simulator(VectorEnv[Any, Any, Any]):
    """Shows a simulator as a vector env that resets ended episodes within the same step.

    `env` is the simulator, whose attributes can also be read from the adapter. `count` is the
    number of envs, if it has none of its own.
    """

    family = "a batched env"  # for the run's header
    # Ends the warning that the simulator gives no final observations.
    final_observation_advice = "Return it as info['final_obs'] to bootstrap exactly."

    def __init__(self, env: Any, count: int) -> None:
        self.env = env
        self.num_envs = int(attribute(env, "num_envs") or count)
        self.metadata = {"autoreset_mode": self._autoreset_mode()}
        self.single_observation_space, self.single_action_space = self._single_spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.resets_itself = True  # if not, `step` calls `reset_some`

    @classmethod
    def recognises(cls, env: Any) -> bool:
        """Whether this is the adapter for `env`: here, for a batch that is no VectorEnv."""
        single = attribute(env, "single_action_space")
        if isinstance(env, VectorEnv) or single is None or attribute(env, "num_envs") is None:
            return False
        # Around a batch of one, a wrapper may have taken the batch's axis away.
        actions, count = attribute(env, "action_space"), attribute(env, "num_envs")
        if actions is None or getattr(single, "shape", None) is None:
            return bool(actions != single)
        return getattr(actions, "shape", None) == (count, *single.shape)

    @property
    def unwrapped(self) -> Any:
        return [*nested_envs(self.env)][-1]

    @property
    def time_limit(self) -> int | None:
        """The steps after which an episode times out, if all envs have the same limit."""
        limit = attribute(self.env, "max_episode_length")
        if limit is None or np.ndim(limit) or not 0 < limit < math.inf:
            return None
        return math.ceil(float(limit))

    @property
    def has_finite_horizon(self) -> bool:
        """Whether the time limit is part of the task, so that no reward follows a time-out."""
        return bool(getattr(attribute(self.env, "cfg"), "is_finite_horizon", False))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        arguments = {"seed": seed} if options is None else {"seed": seed, "options": options}
        observations, info = self.env.reset(**arguments)
        if options is None and (ages := self.ages()) is not None:
            ages[:] = 0  # some tasks scatter them, which would cut an evaluation's episodes short
        return plain(observations), info

    def step(self, actions: Any) -> StepResult:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        result = plain(observations), rewards, terminated, truncated, info
        return result if self.resets_itself else self._after_resets(*result)

    def ages(self) -> Array | None:
        """Return the simulator's own count of the steps of each episode, if it can be written."""
        return attribute(self.env, "episode_length_buf")

    def set_ages(self, ages: Array) -> bool:
        """Make the episodes so many steps old, given as a NumPy array. Return whether it can."""
        if (counts := self.ages()) is None:
            return False
        counts[:] = arrays.convert(ages, counts, int).reshape(counts.shape)
        return True

    def hold_curriculum(self, held: bool) -> None:
        """Keep a curriculum manager from judging the episodes that end, or let it again."""
        manager = attribute(self.env, "curriculum_manager")
        if manager is not None and held:
            manager.compute = _judge_nothing
        elif manager is not None and vars(manager).get("compute") is _judge_nothing:
            del manager.compute

    def reset_some(self, indices: Any) -> tuple[Any, dict[str, Any]]:
        """Reset the envs at `indices`, a tensor, and return the observations of all."""
        raise NotImplementedError

    def close(self, **kwargs: Any) -> None:
        if not self.closed and callable(close := getattr(self.env, "close", None)):
            close()
        self.closed = True

    def __del__(self) -> None:
        """Leave the simulator open, since it may be the user's. Gymnasium 1.1 would close it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env" or (value := attribute(self.env, name)) is None:
            raise AttributeError(f"the simulator has no attribute {name!r}")
        return value

    def _autoreset_mode(self) -> Any:
        mode = (attribute(self.env, "metadata") or {}).get("autoreset_mode")
        if mode is None and not attribute(self.env, "is_vector_env"):
            raise ConfigError(
                f"{type(self.unwrapped).__name__} steps a batch of envs, but does not say when it "
                "resets them. Set its metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode",
                "env.id",
            )
        return mode or AutoresetMode.SAME_STEP

    def _single_spaces(self) -> tuple[Space, Space]:
        """Return the observation space and the action space of one env."""
        observations = attribute(self.env, "single_observation_space")
        actions = attribute(self.env, "single_action_space")
        return gymnasium_space(observations), gymnasium_space(actions)

    def _after_resets(self, *result: Any) -> StepResult:
        """Reset the envs whose episodes have ended. The host has to wait to learn which."""
        final, rewards, terminated, truncated, final_info = map(_copied, result)
        indices = (terminated.bool() | truncated.bool()).flatten().nonzero().flatten()
        if not len(indices):
            return final, rewards, terminated, truncated, final_info
        observations, info = self.reset_some(indices)
        log = {**final_info.get("log", {}), **info.get("log", {})}
        info = {**info, "log": log, "final_obs": final, "final_info": final_info}
        return plain(observations), rewards, terminated, truncated, info


def plain(value: Any) -> Any:
    """Turn nested mappings, such as a TensorDict, into dicts, and JAX's arrays into tensors."""
    if isinstance(value, Mapping):
        return {key: plain(part) for key, part in value.items()}
    return from_jax(value) if is_jax_array(value) else value


def _judge_nothing(*args: Any, **kwargs: Any) -> None:
    """Stand in for a curriculum manager's `compute`."""


def _copied(value: Any) -> Any:
    """Copy the tensors in nested dicts, which a reset may overwrite."""
    if isinstance(value, Mapping):
        return {key: _copied(part) for key, part in value.items()}
    return value.clone() if arrays.is_tensor(value) else value
