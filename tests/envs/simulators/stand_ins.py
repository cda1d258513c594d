"""Stand-ins for the simulators: one toy task behind the interface that each one's source has.

They follow mjlab 1.6.1, Isaac Lab 3.0, ManiSkill 3.0.1, Brax 0.14.2 and MuJoCo Playground 0.2.
As the real ones do, they write to the same tensors and the same `extras` in every step.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

LIMIT = 8  # steps
BOUND = 1.5  # a position beyond it ends the episode


class Points:
    """Each env is a point that its action moves. The reward is 1 less its squared distance from 0.

    An observation is the position and the episode's step count. The critic's has a 7 besides.
    """

    def __init__(self, num_envs, device):
        self.num_envs, self.device = num_envs, device
        self.position = torch.zeros(num_envs, device=device)
        self.age = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.steps = torch.zeros_like(self.position)  # which, unlike `age`, nobody else writes
        self.total = torch.zeros_like(self.position)
        self.actor = torch.zeros(num_envs, 2, device=device)
        self.reward = torch.zeros_like(self.position)
        self.fell, self.timed_out = torch.zeros(2, num_envs, dtype=torch.bool, device=device)

    def reset(self, chosen=None):
        chosen = torch.ones_like(self.fell) if chosen is None else chosen
        self.position.copy_(torch.where(chosen, 2 * torch.rand_like(self.total) - 1, self.position))
        for counter in self.age, self.steps, self.total:
            counter.masked_fill_(chosen, 0)

    def mask(self, indices):
        return torch.zeros_like(self.fell).index_fill_(0, indices, True)

    def move(self, actions):
        assert actions.shape == (self.num_envs, 1)
        self.position += 0.5 * actions[:, 0].clamp(-1, 1)
        self.age += 1
        self.steps += 1
        self.total += self.reward.copy_(1 - self.position**2)
        self.fell.copy_(self.position.abs() > BOUND)
        self.timed_out.copy_(self.age >= LIMIT)
        return self.fell | self.timed_out

    def observe(self):
        return self.actor.copy_(torch.stack([self.position, self.steps], 1))

    def critic(self):
        return torch.cat([self.observe(), torch.full_like(self.actor[:, :1], 7)], 1)

    def log(self, ended):
        mean = (self.total * ended).sum() / ended.sum().clamp(min=1)
        return {"Episode_Reward/centre": mean, "Curriculum/level": 3}


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


@dataclass
class MjlabBox:
    shape: tuple = ()
    dtype: str = "float32"
    low: float = -np.inf
    high: float = np.inf


@dataclass
class MjlabDict:
    spaces: dict = field(default_factory=dict)


def task_config(num_envs=4, **settings):
    scene, rewards = SimpleNamespace(num_envs=num_envs), {"centre": SimpleNamespace(weight=1.0)}
    defaults = {"is_finite_horizon": False, "scene": scene, "rewards": rewards, "span": (0, 1)}
    return SimpleNamespace(**defaults | settings)


class MjlabEnv:
    is_vector_env = True
    max_episode_length = LIMIT
    built = 0

    def __init__(self, cfg, device):
        MjlabEnv.built += 1
        self.cfg, self.device, self.num_envs = cfg, device, cfg.scene.num_envs
        self.metadata, self.extras, self.is_closed = {"render_modes": [None]}, {}, False
        self.points = Points(self.num_envs, device)
        self.episode_length_buf = self.points.age
        parts = {"actor": MjlabBox((2,)), "critic": MjlabBox((3,))}
        self.single_observation_space = MjlabDict(parts)
        self.single_action_space, self.action_space = MjlabBox((1,)), MjlabBox((self.num_envs, 1))

    @property
    def unwrapped(self):
        return self

    def observe(self):
        return {"actor": self.points.observe(), "critic": self.points.critic()}

    def reset(self, *, seed=None, env_ids=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        chosen = torch.ones_like(self.points.fell) if env_ids is None else self.points.mask(env_ids)
        self.extras["log"] = self.points.log(chosen)
        self.points.reset(chosen)
        return self.observe(), self.extras

    def step(self, action):
        points, self.extras["log"] = self.points, {}
        assert not (points.age >= LIMIT).any(), "ended envs must be reset first"
        ended = points.move(action)
        if self.cfg.auto_reset and ended.any():
            self.extras["log"] = points.log(ended)
            points.reset(ended)
        return self.observe(), points.reward, points.fell, points.timed_out, self.extras

    def close(self):
        self.is_closed = True


def mjlab(device="cpu", num_envs=4, auto_reset=True, **settings):
    return MjlabEnv(task_config(num_envs, auto_reset=auto_reset, **settings), device)


class IsaacEnv(gym.Env):
    """The manager-based workflow. Only one may be open, and its log changes only at a reset."""

    is_vector_env = True
    max_episode_length = LIMIT
    is_open = False

    def __init__(self, cfg, render_mode=None, **kwargs):
        if IsaacEnv.is_open:
            raise RuntimeError("Simulation context already exists. Cannot create a new one.")
        IsaacEnv.is_open = True
        self.cfg, self.extras = cfg, {}
        self.points = Points(self.num_envs, cfg.device)
        self.episode_length_buf = self.points.age
        self.single_observation_space = spaces.Dict(policy=box(2), critic=box(3))
        self.single_action_space = box(1)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def num_envs(self):
        return self.cfg.scene.num_envs

    def observe(self):
        return {"policy": self.points.observe(), "critic": self.points.critic()}

    def reset(self, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        self.points.reset()
        return self.observe(), self.extras

    def step(self, action):
        points = self.points
        if (ended := points.move(action)).any():
            if self.cfg.compute_final_obs:
                self.extras["final_obs"] = {k: v.clone() for k, v in self.observe().items()}
            self.extras["log"] = points.log(ended)
            points.reset(ended)
        return self.observe(), points.reward, points.fell, points.timed_out, self.extras

    def close(self):
        IsaacEnv.is_open = False


class IsaacDirectEnv(IsaacEnv):
    """Its `observation_space` is the policy's alone, and a full reset scatters the episodes."""

    def __init__(self, cfg, **kwargs):
        super().__init__(cfg, **kwargs)
        self.observation_space = self.observation_space["policy"]

    def reset(self, seed=None, options=None):
        result = super().reset(seed, options)
        self.episode_length_buf[:] = torch.randint_like(self.episode_length_buf, LIMIT)
        return result


def isaac(device="cpu", num_envs=4, kind=IsaacEnv, compute_final_obs=False, **settings):
    cfg = task_config(num_envs, device=device, compute_final_obs=compute_final_obs, **settings)
    return gym.wrappers.OrderEnforcing(kind(cfg))


class ManiSkillEnv(gym.Env):
    """It never resets itself. In the real one, a wrapper adds the time limit."""

    _max_episode_steps = LIMIT

    def __init__(self, device="cpu", num_envs=4, sim_backend=None):
        self.device = sim_backend.removeprefix("physx_") if sim_backend else device
        self.num_envs, self.points = num_envs, Points(num_envs, self.device)
        self.single_observation_space, self.single_action_space = box(2), spaces.Box(-1, 1, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    @property
    def elapsed_steps(self):
        return self.points.age

    def info(self):
        return {"success": self.points.steps > 0, "elapsed_steps": self.elapsed_steps}

    def reset(self, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        self.points.reset(self.points.mask(options["env_idx"]) if options else None)
        return self.points.observe(), self.info()

    def step(self, action):
        points = self.points
        points.move(action)
        return points.observe(), points.reward, points.fell, points.timed_out, self.info()


class ManiSkillVectorEnv(VectorEnv):
    def __init__(self, env, ignore_terminations=False, record_metrics=True):
        self._env, self.num_envs, self.auto_reset = env, env.unwrapped.num_envs, True
        self.ignore_terminations = ignore_terminations
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        for name in "single_observation", "single_action", "observation", "action":
            setattr(self, f"{name}_space", env.get_wrapper_attr(f"{name}_space"))

    @property
    def unwrapped(self):
        return self._env.unwrapped

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed=seed, options=options)

    def step(self, actions):
        observations, rewards, terminated, truncated, info = self._env.step(actions)
        terminated = terminated & (not self.ignore_terminations)
        info["episode"] = {"return": self.unwrapped.points.total.clone()}
        if (ended := terminated | truncated).any():
            final = {"final_observation": observations.clone(), "final_info": info}
            observations, info = self.reset(options={"env_idx": ended.nonzero()[:, 0]})
            info |= final | {"_final_info": ended, "_final_observation": ended}
        return observations, rewards, terminated, truncated, info


def maniskill(device="cpu", num_envs=4):
    return ManiSkillVectorEnv(ManiSkillEnv(device, num_envs))


class RslRlEnv:
    """rsl_rl's VecEnv, as Playground's wrapper has it: no spaces, and flags that are floats."""

    num_actions, max_episode_length, seed = 1, LIMIT, 0

    def __init__(self, device="cpu", num_envs=4):
        self.num_envs, self.points = num_envs, Points(num_envs, device)
        self.episode_length_buf = self.points.age

    def get_observations(self):
        return {"state": self.points.observe(), "privileged_state": self.points.critic()}

    def reset(self):
        self.points.reset()
        return self.get_observations()

    def step(self, action):
        points = self.points
        ended = points.move(action)
        extras = {"time_outs": (points.timed_out & ~points.fell).float(), "log": {"speed": 2.0}}
        points.reset(ended)
        return self.get_observations(), points.reward, ended.float(), extras


class BraxGymEnv:
    """Brax's VectorGymWrapper within its TorchWrapper: only batched spaces, of the old gym."""

    def __init__(self, device="cpu", num_envs=4):
        self.num_envs, self.points, self.episode_length = num_envs, Points(num_envs, device), LIMIT
        ones = np.ones((num_envs, 1))
        self.action_space = SimpleNamespace(low=-ones, high=ones, shape=ones.shape, dtype="float32")
        self._state = SimpleNamespace(info={"steps": np.zeros(num_envs, np.float32)})

    def close(self):
        return self.closed  # which it lacks

    def seed(self, seed):
        torch.manual_seed(seed)

    def reset(self):
        self.points.reset()
        self._state.info["steps"] = np.zeros(self.num_envs, np.float32)
        return self.points.observe()

    def step(self, action):
        points = self.points
        points.age.copy_(torch.as_tensor(self._state.info["steps"]))
        ended = points.move(action)
        info = {"truncation": (points.timed_out & ~points.fell).float()}
        info["episode_metrics"] = {"sum_reward": points.total.clone()}
        points.reset(ended)
        self._state.info["steps"] = points.age.float().cpu().numpy()
        return points.observe(), points.reward, ended.float(), info


class Batched(gym.Env):
    """A user's own batched env, whose rewards and flags are [env, 1]."""

    is_vector_env = True
    max_episode_length = LIMIT

    def __init__(self, device="cpu", num_envs=4):
        self.num_envs, self.points = num_envs, Points(num_envs, device)
        self.episode_length_buf = self.points.age
        self.single_observation_space, self.single_action_space = box(2), box(1)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, seed=None, options=None):
        torch.manual_seed(seed)
        self.points.reset()
        return self.points.observe(), {}

    def step(self, action):
        points = self.points
        ended = points.move(action)
        info = {"final_observation": points.observe().clone()}
        points.reset(ended)
        columns = (column[:, None] for column in (points.reward, points.fell, points.timed_out))
        return points.observe(), *columns, info

    def state_dict(self):
        return {name: value for name, value in vars(self.points).items() if torch.is_tensor(value)}

    def load_state_dict(self, state):
        for name, value in state.items():
            getattr(self.points, name).copy_(value)
