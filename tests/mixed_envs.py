"""Tiny envs with nested spaces, masks, text or a need for memory."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Sampler(gym.Env):
    """Any two spaces. It gives random observations, and insists on valid actions."""

    def __init__(self, observation_space=None, action_space=None, length=3):
        self.observation_space = observation_space or spaces.Box(-1, 1, (2,))
        self.action_space = action_space or spaces.Discrete(2)
        self.length, self.actions = length, []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), (action, self.action_space)
        self.actions.append(action)
        self.t += 1
        return self.observation_space.sample(), 1.0, False, self.t == self.length, {}


class Masked(gym.Env):
    """Two of `n` actions are legal, and the higher pays. Others raise. The last mask is empty."""

    def __init__(self, source="info", n=6, empty_at=None):
        self.source, self.n, self.empty_at, self.total = source, n, empty_at, 0
        self.action_space = spaces.Discrete(n, start=-1)
        self.observation_space = spaces.Box(0, 9, (1,))
        if source == "observation":
            mask = spaces.MultiBinary(n)
            self.observation_space = spaces.Dict(t=self.observation_space, action_mask=mask)
        self.mask = np.zeros(n, np.int8)  # reused, as many envs do
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def observe(self):
        self.mask[:] = 0
        if self.t < 3 and self.total != self.empty_at:
            self.mask[self.np_random.choice(self.n, 2, replace=False)] = 1
        t = np.float32([self.t])
        observation = {"t": t, "action_mask": self.mask} if self.source == "observation" else t
        return observation, {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action + 1], f"illegal action {action}"
        reward = float(action + 1 == np.flatnonzero(self.mask)[-1])
        self.t += 1
        self.total += 1
        observation, info = self.observe()
        return observation, reward, self.t == 3, False, info


class Cue(gym.Env):
    """A cue of -1 or 1 on the first step, to be named on the last."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, truncate=False):
        self.length, self.truncate = length, truncate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        observation = np.float32([0, self.t / self.length])
        ends = over and not self.truncate, over and self.truncate
        return observation, float(over and action == self.cue), *ends, {}


class Errand(gym.Env):
    """Needs text, masks, memory and a nested observation at once.

    The first step's sentence says whether to name the lamp that is lit in the last step's picture,
    or the left one. The legal actions are two of four: 0 and 1, or 2 and 3.
    """

    observation_space = spaces.Dict(
        order=spaces.Text(40, charset="abcdefghijklmnopqrstuvwxyz ,"),
        view=spaces.Dict(lamps=spaces.Box(0, 255, (2, 2, 3), np.uint8), t=spaces.Box(0, 3, (1,))),
    )
    action_space = spaces.Dict(lamp=spaces.Discrete(4), effort=spaces.Box(2, 3, (1,)))
    ORDERS = ("take the lit one, not the left", "take the left one, not the lit")

    def observe(self):
        self.lit, self.first = int(self.np_random.integers(2)), 2 * int(self.np_random.integers(2))
        lamps = np.zeros((2, 2, 3), np.uint8)
        lamps[self.lit] = 255
        order = self.ORDERS[self.order] if self.t == 0 else "wait"
        mask = np.isin(np.arange(4), [self.first, self.first + 1])
        view = {"t": np.float32([self.t]), "lamps": lamps}
        return {"view": view, "order": order}, {"action_mask": {"lamp": mask, "effort": None}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.order, self.t = int(self.np_random.integers(2)), 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action["lamp"] - self.first in (0, 1), "an illegal action"
        self.t += 1
        won = self.t == 3 and action["lamp"] - self.first == (0 if self.order else self.lit)
        observation, info = self.observe()
        return observation, float(won), self.t == 3, False, info | {"is_success": won}


def play(policy, env, episodes, **options):
    """The mean return of a user's own loop."""
    total = 0
    for seed in range(episodes):
        (observation, info), over = env.reset(seed=seed), False
        policy.reset()
        while not over:
            mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
            action = policy.act(observation, mask, **options)
            observation, reward, terminated, truncated, info = env.step(action)
            total, over = total + reward, terminated or truncated
    return total / episodes
