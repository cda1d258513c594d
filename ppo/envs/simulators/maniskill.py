"""ManiSkill: its `ManiSkillVectorEnv`, and the batched env beneath, which never resets itself."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from ppo.arrays import Array, is_tensor
from ppo.config.keys import Config
from ppo.envs.simulators.adapter import Simulator, attribute
from ppo.envs.simulators.task import Task, simulator_device

_REGISTRY = "mani_skill.utils.registration"


class ManiSkill(Simulator):
    """It resets the envs itself, unless a `ManiSkillVectorEnv` does."""

    family = "ManiSkill"

    def __init__(self, env: Any, count: int) -> None:
        super().__init__(env, count)
        self.resets_itself = bool(attribute(env, "auto_reset"))

    @classmethod
    def recognises(cls, env: Any) -> bool:
        if isinstance(env, VectorEnv):
            is_batch = attribute(env, "ignore_terminations") is not None
        else:
            is_batch = super().recognises(env)
        return is_batch and is_tensor(attribute(env, "elapsed_steps"))

    @property
    def time_limit(self) -> int | None:
        limit = attribute(self.env, "_max_episode_steps")
        return None if limit is None else int(limit)

    def ages(self) -> Array | None:
        return attribute(self.env, "elapsed_steps")

    def set_ages(self, ages: Array) -> bool:
        # Tasks that rebuild the scene, and the drawing tasks, can only reset all envs together.
        rebuilds, draws = (
            attribute(self.env, "reconfiguration_freq"),
            attribute(self.env, "draw_step"),
        )
        return not rebuilds and draws is None and super().set_ages(ages)

    def reset_some(self, indices: Any) -> Any:
        return self.env.reset(options={"env_idx": indices})

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP


def find(name: str, config: Config) -> Callable[..., Any] | None:
    """Find a task. Its CPU physics takes one env at a time, so there it is an ordinary env."""
    if name not in gym.registry and importlib.util.find_spec("mani_skill"):
        importlib.import_module("mani_skill.envs")  # its ids bear no mark
    if _REGISTRY not in sys.modules or name not in sys.modules[_REGISTRY].REGISTERED_ENVS:
        return None
    wants_plain_envs = config.env.wrappers or config.env.backend in ("sync", "process")
    if wants_plain_envs or config.network.is_first_revision:
        return None
    if simulator_device(config) == "cpu":
        return partial(_build_one, name)
    return Task(name, _build, config)


def _build(name: str, count: int, device: str, settings: dict[str, Any]) -> Any:
    ignores = settings.pop("ignore_terminations", True)
    settings.setdefault("sim_backend", f"physx_{device}")
    env = gym.make(name, num_envs=count, **settings)
    wrapper = importlib.import_module("mani_skill.vector.wrappers.gymnasium").ManiSkillVectorEnv
    return wrapper(env, ignore_terminations=ignores, record_metrics=True)


def _build_one(
    name: str, /, ignore_terminations: bool = True, device: str = "cpu", **settings: Any
) -> Any:
    importlib.import_module("mani_skill.envs")  # again, for a worker
    wrapper = importlib.import_module("mani_skill.utils.wrappers.gymnasium").CPUGymWrapper
    return wrapper(gym.make(name, **settings), ignore_terminations)
