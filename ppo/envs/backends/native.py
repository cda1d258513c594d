"""An env's own vector implementation, such as Gymnasium's CartPole and ALE's."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.envs.backend import Backend, NotRestorable, Step
from ppo.envs.backends.vector import VectorBackend
from ppo.envs.making.atari import FRAME_SKIP, NOOP_MAX, SCREEN_SIZE, is_atari
from ppo.envs.making.registry import construct, env_arguments
from ppo.system.machine import worker_count

_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
_CARTPOLE_KEYS = {"max_episode_steps", "sutton_barto_reward"}
_ATARI_KEYS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def native_obstacle(spec: EnvSpec | None, config: Config, *, trusted_only: bool) -> str | None:
    """Why the native backend cannot be used; None if it can.

    With `trusted_only`, it must also be one that our tests hold to its plain env.
    """
    if spec is None or spec.vector_entry_point is None:
        return "the env has no vector implementation"
    if config.env.wrappers or config.env.action_repeat > 1 or config.env.tasks.embeddings:
        return "a vector implementation takes no env.wrappers or env.action_repeat, nor env.tasks"
    if config.env.max_restarts:
        return "a vector implementation cannot replace one env, as env.max_restarts asks"
    if is_atari(spec) and not config.env.atari:
        return "ALE's vector env always preprocesses, so it needs env.atari=true"
    known = _ATARI_KEYS if is_atari(spec) else None
    known = _CARTPOLE_KEYS if spec.vector_entry_point == _CARTPOLE else known
    if known is None:
        return "its vector implementation is not known to be the same env" if trusted_only else None
    if extra := config.env.kwargs.keys() - known:
        return f"its vector implementation does not take env.kwargs.{min(extra)}"
    return None


def open_native(spec: EnvSpec, config: Config, count: int) -> VectorBackend:
    kwargs = env_arguments(spec, config)
    kind = _CartPole if spec.vector_entry_point == _CARTPOLE else VectorBackend
    if is_atari(spec):
        kind = _Atari
        kwargs |= {
            "frameskip": FRAME_SKIP,
            "noop_max": NOOP_MAX,
            "img_height": SCREEN_SIZE,
            "img_width": SCREEN_SIZE,
            "stack_num": 1,  # the policy stacks
            "reward_clipping": False,  # or there would be no true score
            "use_fire_reset": False,
            "autoreset_mode": AutoresetMode.SAME_STEP,
            "num_threads": worker_count(config.env.workers, count),
        }
    envs = construct(gym.make_vec, "env.kwargs", kwargs, spec.id, count, "vector_entry_point")
    backend = kind(envs, config, owned=True)
    backend.name, backend.reason = "native", Backend.reason
    backend.time_limit = kwargs.get("max_episode_steps", backend.time_limit)
    return backend


class _CartPole(VectorBackend):
    """Resets ended envs at once, which Gymnasium's class cannot, so that no step is wasted."""

    envs: Any

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode.DISABLED

    def step(self, actions: Array) -> Step:
        # Its arrays are new on every step and it has no info, so nothing needs copying or reading.
        next_observations, rewards, terminated, truncated, _ = self.envs.step(actions)
        return self._step_with_resets(
            next_observations, rewards.astype(float), terminated, truncated, {}
        )

    def restart(self, envs: Array) -> Array:
        poles = self.envs
        fresh = poles.np_random.uniform(poles.low, poles.high, (4, envs.sum()))
        poles.state[:, envs], poles.steps[envs], poles.prev_done[envs] = fresh, 0, False
        return fresh.T.astype(np.float32)

    def state_dict(self) -> dict[str, Any]:
        poles = self.envs
        return {
            "poles": poles.state,
            "ages": poles.steps,
            "rng": poles.np_random.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> Array:
        if "poles" not in state:
            raise NotRestorable("the envs were saved by another kind of backend")
        poles = self.envs
        poles.state, poles.steps = state["poles"], state["ages"]
        poles.np_random.bit_generator.state = state["rng"]
        return poles.state.T.astype(np.float32)


class _Atari(VectorBackend):
    """Drops the axis of ALE's own stack of one frame."""

    def __init__(self, envs: Any, config: Config, owned: bool) -> None:
        super().__init__(envs, config, owned)
        self.can_restart = self.parallel = True

    def _observation_space_of(self, envs: Any) -> gym.spaces.Box:
        return gym.spaces.Box(0, 255, (SCREEN_SIZE, SCREEN_SIZE), np.uint8)

    def _copy(self, observations: Any, count: int) -> Array:
        return super()._copy(observations[:, 0], count)
