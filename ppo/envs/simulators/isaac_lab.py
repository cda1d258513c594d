"""Isaac Lab, in its manager-based and its direct workflow. Both are batched `gymnasium.Env`s."""

import functools
import importlib
from contextlib import ExitStack
from typing import Any

import gymnasium as gym

from ppo.config.keys import Config
from ppo.envs.simulators.adapter import Simulator, StepResult, attribute
from ppo.envs.simulators.task import Task, apply_settings, require_known, simulator_device
from ppo.system.extras import require

PREFIXES = ("Isaac-", "IsaacContrib-")
# Never closed: closing Isaac Sim ends the process, and its launcher does that at exit.
_LAUNCHED = ExitStack()


class IsaacLab(Simulator):
    """Serves both workflows, which differ in nothing that is seen from outside."""

    family = "Isaac Lab"
    final_observation_advice = (
        "In Isaac Lab 3, compute_final_obs=true in the task's config "
        "(env.kwargs.compute_final_obs, for an id) makes it exact."
    )

    @classmethod
    def recognises(cls, env: Any) -> bool:
        return super().recognises(env) and hasattr(attribute(env, "cfg"), "is_finite_horizon")

    def step(self, actions: Any) -> StepResult:
        return super().step(_as_columns(actions))


def _as_columns(actions: Any) -> Any:
    """Give each Discrete action the shape [env, 1], as Isaac Lab takes it."""
    if isinstance(actions, dict):
        return {key: _as_columns(part) for key, part in actions.items()}
    if isinstance(actions, tuple):
        return tuple(map(_as_columns, actions))
    return actions[:, None] if actions.ndim == 1 else actions


def find(name: str, config: Config) -> Task | None:
    """Find one of Isaac Lab's tasks, or one that a module of the user's has registered."""
    if name.startswith(PREFIXES) and name not in gym.registry:
        require("isaaclab", "isaaclab", name, "env.id")
        if not _launches_for_a_task():
            _launch_isaac_sim(simulator_device(config))
        importlib.import_module("isaaclab_tasks")
        require_known(name, [key for key in gym.registry if key.startswith("Isaac")], "Isaac Lab")
    if name in gym.registry and "env_cfg_entry_point" in gym.registry[name].kwargs:
        return Task(name, _build, config)
    return None


def _launches_for_a_task() -> bool:
    """Whether this is Isaac Lab 3, which starts only the runtime that a task's config needs."""
    return hasattr(importlib.import_module("isaaclab.app"), "launch_simulation")


@functools.cache
def _launch_isaac_sim(device: str) -> Any:
    """Start Isaac Sim, without which Isaac Lab 2 cannot even import its tasks."""
    return importlib.import_module("isaaclab.app").AppLauncher(headless=True, device=device)


def _build(name: str, count: int, device: str, settings: dict[str, Any]) -> Any:
    # Isaac Lab 3 takes presets, such as physics=newton_mjwarp, as on its own command line.
    presets = {"overrides": settings.pop("overrides")} if "overrides" in settings else {}
    parse = importlib.import_module("isaaclab_tasks.utils").parse_env_cfg
    task_config = parse(name, device=device, num_envs=count, **presets)
    apply_settings(task_config, settings)
    if _launches_for_a_task():
        launch = importlib.import_module("isaaclab.app").launch_simulation
        _LAUNCHED.enter_context(launch(task_config, {"device": device}))
    return gym.make(name, cfg=task_config)
