"""Brax and MuJoCo Playground, whose envs are pure functions in JAX: `step(state, action)`."""

import importlib
import math
import sys
from typing import Any

from gymnasium import Env, registry, spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.envs.simulators.adapter import Simulator, StepResult, attribute, nested_envs, plain
from ppo.envs.simulators.foreign_spaces import space_of
from ppo.envs.simulators.jax_arrays import like, to_jax
from ppo.envs.simulators.task import Task, apply_settings, current_gpu, require_known
from ppo.errors import ConfigError, warn
from ppo.spaces.kinds import Space
from ppo.system.extras import require

_EPISODE_LENGTH = 1000  # Brax's own default


class Brax(Simulator):
    """Keeps the state of an env in Brax's training wrappers, and adds those if it has none."""

    family = "Brax"
    final_observation_advice = "Return the env without its training wrappers to make it exact."

    def __init__(self, env: Any, count: int, device: Any = None) -> None:
        self._jax = jax = importlib.import_module("jax")
        if device is None and jax.default_backend() != "cpu":
            device = _jax_device(current_gpu() or "cuda:0")
        self._device = device
        wrappers = " ".join(type(layer).__name__ for layer in nested_envs(env))
        if "EpisodeWrapper" not in wrappers:
            env = _with_training_wrappers(env)
        elif "AutoReset" not in wrappers or "Vmap" not in wrappers:
            raise ConfigError(
                "a Brax env must come bare, or in all its training wrappers: with a batch_size "
                "and auto_reset=True",
                "env.id",
            )
        if not env.episode_length or env.episode_length < 1:
            raise ConfigError("must be 1 or more", "env.kwargs.episode_length")
        # With a batch size, Brax's wrapper splits the random key among the envs itself.
        self._batch_size = attribute(env, "batch_size")
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)
        super().__init__(env, self._batch_size or count)

    @classmethod
    def recognises(cls, env: Any) -> bool:
        has_sizes = hasattr(type(env), "action_size") and hasattr(type(env), "observation_size")
        return has_sizes and "jax" in sys.modules and not isinstance(env, Env | VectorEnv)

    @property
    def time_limit(self) -> int | None:
        return math.ceil(int(self.env.episode_length) / int(self.env.action_repeat))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        jax = self._jax
        key = jax.device_put(jax.random.PRNGKey(seed or 0), self._device)
        self._state = self._reset(key if self._batch_size else jax.random.split(key, self.num_envs))
        return plain(self._state.obs), {}

    def step(self, actions: Any) -> StepResult:
        self._state = state = self._step(self._state, to_jax(actions))
        done, truncated = plain(state.done) != 0, plain(state.info["truncation"]) != 0
        info = plain(state.metrics) | {"episode": plain(state.info["episode_metrics"])}
        info["episode"].pop("reward", None)  # Brax leaves it at 0, beside sum_reward
        if "final_obs" in state.info:
            info["final_obs"] = plain(state.info["final_obs"])
        return plain(state.obs), plain(state.reward), done & ~truncated, truncated, info

    def set_ages(self, ages: Array) -> bool:
        info = self._state.info
        info["steps"] = like(ages * self.env.action_repeat, info["steps"])
        return True

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP

    def _single_spaces(self) -> tuple[Space, Space]:
        return space_of(self.reset()[0]), spaces.Box(-1, 1, (int(self.env.action_size),))


class _KeepingFinal:
    """Copies each observation into `info`, which the automatic reset does not overwrite."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, rng: Any) -> Any:
        return self._noted(self.env.reset(rng))

    def step(self, state: Any, action: Any) -> Any:
        return self._noted(self.env.step(state, action))

    def _noted(self, state: Any) -> Any:
        return state.replace(info={**state.info, "final_obs": state.obs})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


def _with_training_wrappers(env: Any, episode_length: int = _EPISODE_LENGTH) -> Any:
    """Batch an env, and give it a time limit and automatic resets, as its own trainer does."""
    settings = attribute(env, "_config")
    if attribute(env, "mjx_model") is None:  # which Playground's envs have
        wrap = importlib.import_module("brax.envs.wrappers.training").wrap
        return wrap(_KeepingFinal(env), episode_length)
    wrap = importlib.import_module("mujoco_playground").wrapper.wrap_for_brax_training
    length = getattr(settings, "episode_length", episode_length)
    return wrap(_KeepingFinal(env), length, getattr(settings, "action_repeat", 1))


def find(name: str, config: Config) -> Task | None:
    """Find `brax/NAME` or `playground/NAME`."""
    family, _, task = name.partition("/")
    if not task or family not in ("brax", "playground") or name in registry:
        return None
    if family == "brax":
        require("brax", "brax", name, "env.id")
        require_known(task, sorted(importlib.import_module("brax.envs")._envs), "Brax")
        return Task(task, _build_brax, config)
    require("mujoco_playground", "playground", name, "env.id")
    known = importlib.import_module("mujoco_playground").registry.ALL_ENVS
    require_known(task, list(known), "MuJoCo Playground")
    return Task(task, _build_playground, config)


def _build_brax(name: str, count: int, device: str, settings: dict[str, Any]) -> Any:
    limit = {"episode_length": _EPISODE_LENGTH}
    apply_settings(limit, {key: settings.pop(key) for key in limit.keys() & settings.keys()})
    env = importlib.import_module("brax.envs").get_environment(name, **settings)
    return Brax(_with_training_wrappers(env, limit["episode_length"]), count, _jax_device(device))


def _build_playground(name: str, count: int, device: str, settings: dict[str, Any]) -> Any:
    tasks, place = importlib.import_module("mujoco_playground").registry, _jax_device(device)
    values = tasks.get_default_config(name).to_dict()
    if place.platform == "cpu" and "impl" in values:
        values["impl"] = "jax"  # its Warp physics is made for GPUs
    apply_settings(values, settings)
    task_config = importlib.import_module("ml_collections").ConfigDict(values)
    simulator = Brax(tasks.load(name, task_config), count, place)
    simulator.family = "MuJoCo Playground"
    return simulator


def _jax_device(device: str) -> Any:
    """Return JAX's name for a torch device."""
    jax = importlib.import_module("jax")
    if device != "cpu" and jax.default_backend() == "cpu":
        warn('JAX has no GPU, so the simulator runs on the CPU. Install "jax[cuda]" for your CUDA.')
    if device == "cpu" or jax.default_backend() == "cpu":
        return jax.devices("cpu")[0]
    return jax.local_devices()[int(device.partition(":")[2] or 0)]
