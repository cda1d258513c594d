"""The native backend: an env's own vector implementation, such as CartPole's and ALE's."""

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
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.making.registry import construct, env_arguments
from ppo.errors import ConfigError
from ppo.system.machine import worker_count

_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
_CARTPOLE_KEYS = {"max_episode_steps", "sutton_barto_reward"}
_ATARI_KEYS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def matches_plain_env(builder: EnvBuilder) -> bool:
    """Whether the vector implementation is known to play the same episodes as the plain env."""
    known = _known_arguments(builder.spec)
    return known is not None and builder.config.env.kwargs.keys() <= known


def _known_arguments(spec: EnvSpec | None) -> set[str] | None:
    """The `env.kwargs` of an implementation that our tests compare with its plain env."""
    if spec is not None and spec.vector_entry_point == _CARTPOLE:
        return _CARTPOLE_KEYS
    return _ATARI_KEYS if is_atari(spec) else None


def open_native(builder: EnvBuilder, count: int) -> VectorBackend:
    """Open the vector implementation that the env is registered with."""
    spec, config = builder.spec, builder.config
    assert spec is not None, "the table refuses an env without one"
    known = _known_arguments(spec)
    if known is not None and (extra := config.env.kwargs.keys() - known):
        problem = f"its vector implementation does not take env.kwargs.{min(extra)}"
        raise ConfigError(f"cannot be native: {problem}", "env.backend")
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
    """Gymnasium's vector CartPole, with ended envs reset at once so that no step is wasted.

    Its class cannot reset single envs, so this one writes to its state.
    """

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
        poles, (ended,) = self.envs, envs.nonzero()
        first_states = poles.np_random.uniform(poles.low, poles.high, (4, len(ended)))
        poles.state[:, ended], poles.steps[ended], poles.prev_done[ended] = first_states, 0, False
        return first_states.T.astype(np.float32)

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
    """ALE's vector env, without the axis of its own stack of one frame."""

    def __init__(self, envs: Any, config: Config, owned: bool) -> None:
        super().__init__(envs, config, owned)
        self.can_restart = self.parallel = True

    def _observation_space_of(self, envs: Any) -> gym.spaces.Box:
        return gym.spaces.Box(0, 255, (SCREEN_SIZE, SCREEN_SIZE), np.uint8)

    def _copy(self, observations: Any, count: int) -> Array:
        return super()._copy(observations[:, 0], count)
