"""Saves small models with the installed Stable-Baselines3, and what they make of some observations.

For each version in old_models/, install that one with a Gym or Gymnasium that it accepts, and run
this file in a folder named after the version.
"""

import types

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import utils
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

VERSION = tuple(map(int, sb3.__version__.split(".")[:2]))
gym = __import__("gym" if VERSION < (2, 0) else "gymnasium")
VECTOR = gym.spaces.Box(-50, 50, (3,), np.float32)


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **_):
        observation = self.observation_space.sample()
        return observation if VERSION < (2, 0) else (observation, {})

    def step(self, action):
        flags = [False] if VERSION < (2, 0) else [False, False]
        return self.observation_space.sample(), float(np.sum(action)), *flags, {}

    def seed(self, seed=None):
        return [seed]


def save(name, policy, observation_space, action_space, normalizes, **policy_kwargs):
    observation_space.seed(0)
    env = DummyVecEnv([lambda: Noise(observation_space, action_space)])
    if normalizes:
        env = VecNormalize(env, clip_obs=1.5, epsilon=0.01)
    settings = {"n_steps": 16, "batch_size": 8, "clip_range": 0.3, "learning_rate": 0.01}
    model = sb3.PPO(policy, env, policy_kwargs=policy_kwargs, seed=0, **settings).learn(16)
    model.policy.optimizer.state.clear()
    model.save(name)
    samples = [observation_space.sample() for _ in range(8)]
    if isinstance(samples[0], dict):
        raw = {key: np.array([sample[key] for sample in samples]) for key in samples[0]}
    else:
        raw = np.array(samples)
    seen = env.normalize_obs(raw) if normalizes else raw
    actions, _ = model.predict(seen, deterministic=True)
    inputs = (
        torch.as_tensor(seen).float() if VERSION < (1, 2) else model.policy.obs_to_tensor(seen)[0]
    )
    values = model.policy(inputs)[1].detach().numpy()[:, 0]
    if normalizes:
        env.save(f"{name}.pkl")
        values = env.unnormalize_reward(values)
    observations = raw if isinstance(raw, dict) else {"observations": raw}
    np.savez(f"{name}.npz", actions=actions, values=values, **observations)


def without_folder(code):
    """Keep the folder of the installation out of the functions that SB3 pickles."""
    inner = [without_folder(x) if isinstance(x, types.CodeType) else x for x in code.co_consts]
    return code.replace(co_filename="utils.py", co_consts=tuple(inner))


if __name__ == "__main__":
    utils.__file__ = "utils.py"
    for function in utils.constant_fn, utils.get_schedule_fn:
        function.__code__ = without_folder(function.__code__)
    heads = {"pi": [5], "vf": [4, 3]}
    box = gym.spaces.Box(-1, 3, (2,), np.float32)
    layers = [6, heads] if VERSION < (1, 8) else heads  # up to 1.7, the first layers can be shared
    save("box", "MlpPolicy", VECTOR, box, True, net_arch=layers, activation_fn=torch.nn.ELU)
    if VERSION >= (1, 2):
        parts = gym.spaces.Dict({"b": VECTOR, "a": gym.spaces.Discrete(3)})
        save("parts", "MultiInputPolicy", parts, gym.spaces.Discrete(4), False, net_arch=[6])
