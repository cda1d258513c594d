"""The games and the agent of the stored runs beside this file. It must never change."""

import numpy as np
import pytest
from gymnasium import spaces

from ppo import PPO

pettingzoo = pytest.importorskip("pettingzoo")

NETWORK = {"policy": [4], "value": [4]}
CONFIGS = {
    "self_play": {
        "env": {"id": "project_games:Race", "agents": {"self_play": {"every": 32, "snapshots": 2}}},
        "network": NETWORK | {"memory": "gru", "memory_size": 4},
    },
    "two_policies": {
        "agent": "project_games:Agent",
        "env": {"id": "project_games:Crew", "markov_length": 2, "agents": {"critic": "shared"}},
        "network": NETWORK,
    },
}
FINISHED = []


class Race(pettingzoo.AECEnv):
    """Players add 1 to 3 to a count in turn, and win by reaching 11. A 1 earns another turn."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Dict({"count": spaces.Box(0, 11, (1,)), "action_mask": spaces.MultiBinary(3)})

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def observe(self, agent):
        return {"count": [self.count], "action_mask": self.count + np.arange(1, 4) <= 11}

    def reset(self, seed=None, options=None):
        self.count = int(np.random.default_rng(seed).integers(4))
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        (other,) = set(self.agents) - {agent}
        self.count += action
        if self.count == 11:
            self.rewards = {agent: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        if action > 1:
            self.agent_selection = other


class Crew(pettingzoo.ParallelEnv):
    """Two rowers see the same current, and row with and against it. A lookout names its side."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("rower_0", "rower_1", "lookout")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "lookout" else spaces.Box(-1, 1, (1,))

    def state(self):
        return [self.current, self.age / 5]

    def reset(self, seed=None, options=None):
        self.random, self.age = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self._look(), {}

    def step(self, actions):
        self.age += 1
        rewards = {
            "rower_0": -abs(actions["rower_0"][0] - self.current),
            "rower_1": -abs(actions["rower_1"][0] + self.current),
            "lookout": actions["lookout"] == (self.current > 0),
        }
        ends = dict.fromkeys(rewards, False), dict.fromkeys(rewards, self.age == 5)
        if self.age == 5:
            self.agents = []
        return self._look(), rewards, *ends, {}

    def _look(self):
        self.current = self.random.uniform(-1, 1)
        return {agent: [self.current] for agent in self.possible_agents}


class Agent(PPO):
    def __init__(self, config):
        super().__init__(config)
        self.value_losses = []

    def on_iteration_end(self, metrics):
        self.value_losses.append(metrics["loss/value"])

    def kept_state(self):
        return {name: player.value_losses for name, player in self.players.items()}
