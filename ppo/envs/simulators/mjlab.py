"""mjlab, whose `ManagerBasedRlEnv` is no Gymnasium env and has space classes of its own."""

import importlib
import sys
from typing import Any

import gymnasium as gym

from ppo.config.keys import Config
from ppo.envs.simulators.adapter import Simulator, attribute
from ppo.envs.simulators.task import Task, apply_settings, require_known
from ppo.system.extras import require

_REGISTRY = "mjlab.tasks.registry"


class Mjlab(Simulator):
    """With `cfg.auto_reset` off, it resets the envs itself, and so has final observations."""

    family = "mjlab"
    final_observation_advice = (
        "With auto_reset=false in the task's config (env.kwargs.auto_reset, for an id) it is "
        "exact, but slower."
    )

    def __init__(self, env: Any, count: int) -> None:
        super().__init__(env, count)
        self.resets_itself = attribute(env, "cfg").auto_reset

    @classmethod
    def recognises(cls, env: Any) -> bool:
        return super().recognises(env) and hasattr(attribute(env, "cfg"), "auto_reset")

    def reset_some(self, indices: Any) -> Any:
        return self.env.reset(env_ids=indices)


def find(name: str, config: Config) -> Task | None:
    """Find one of mjlab's tasks, or one that a module of the user's has registered with it."""
    if name.startswith("Mjlab-") and name not in gym.registry:
        require("mjlab", "mjlab", name, "env.id")
        require_known(name, importlib.import_module(_REGISTRY).list_tasks(), "mjlab")
    if _REGISTRY in sys.modules and name in sys.modules[_REGISTRY].list_tasks():
        return Task(name, _build, config)
    return None


def _build(name: str, count: int, device: str, settings: dict[str, Any]) -> Any:
    task_config = sys.modules[_REGISTRY].load_env_cfg(name)
    task_config.scene.num_envs = count
    apply_settings(task_config, settings)
    return importlib.import_module("mjlab.envs").ManagerBasedRlEnv(task_config, device)
