"""Tiny PettingZoo envs: some follow a script, and some have a known best play."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Move(NamedTuple):
    """One step of a script. In a parallel game, `agent` plays no part."""

    agent: str = ""
    rewards: dict = {}  # noqa: RUF012
    terminates: str = ""  # agents are single letters
    truncates: str = ""
    joins: str = ""


class Scripted:
    """Agents see [the number of moves so far], and their actions change nothing."""

    metadata = {}  # noqa: RUF012

    def __init__(self, moves, agents="ab", first=None):
        self.moves, self.possible_agents, self.first = moves, list(agents), list(first or agents)

    def observation_space(self, agent):
        return spaces.Box(0, 100, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.time])


class ScriptedTurns(Scripted, AECEnv):
    zeroes_sums = True

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, [], self.moves[0].agent
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.join(self.first)

    def join(self, agents):
        for agent in agents:
            self.agents.append(agent)
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        move = self.moves[self.time]
        assert agent == move.agent
        self.time += 1
        self.join(move.joins)
        if self.zeroes_sums:
            self._cumulative_rewards[agent] = 0
        self.rewards = {each: move.rewards.get(each, 0) for each in self.agents}
        self.infos = {each: {"time": self.time} for each in self.agents}
        self._accumulate_rewards()
        self.terminations |= dict.fromkeys(move.terminates, True)
        self.truncations |= dict.fromkeys(move.truncates, True)
        if self.time < len(self.moves):
            self.agent_selection = self.moves[self.time].agent
        self._deads_step_first()


class ScriptedParallel(Scripted, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.first)
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        move = self.moves[self.time]
        self.time += 1
        listed = [*self.agents, *move.joins]
        self.agents = [each for each in listed if each not in move.terminates + move.truncates]
        return (
            {agent: self.observe(agent) for agent in listed},
            {agent: move.rewards.get(agent, 0) for agent in listed},
            {agent: agent in move.terminates for agent in listed},
            {agent: agent in move.truncates for agent in listed},
            {agent: {"time": self.time} for agent in listed},
        )


class Nim(AECEnv):
    """Take 1 to 3 stones, and win with the last. The best move leaves a multiple of 4.

    It is loosely typed, keeps its mask in `info`, and counts its games. With `drifts`, that count
    changes the pile.
    """

    metadata = {"render_fps": 2}  # noqa: RUF012

    def __init__(self, render_mode=None, drifts=False):
        self.drifts = drifts
        self.possible_agents, self.render_mode, self.games = [0, 1], render_mode, 0

    def observation_space(self, agent):
        return spaces.Discrete(12)

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.games += 1
        self.pile = (
            5 + (int(np.random.default_rng(seed).integers(7)) + self.games * self.drifts) % 7
        )
        self.agents, self.agent_selection = [0, 1], 0
        self.rewards, self._cumulative_rewards = {0: 0, 1: 0}, {0: 0, 1: 0}
        self.terminations, self.truncations = {0: 0, 1: 0}, {0: None, 1: None}
        self.show_masks()

    def show_masks(self):
        self.infos = {a: {"action_mask": [n <= self.pile for n in (1, 2, 3)]} for a in self.agents}

    def observe(self, agent):
        return np.int32(self.pile)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            return
        assert 1 <= action <= min(self.pile, 3)
        self.pile -= action
        if self.pile == 0:
            self.rewards = {agent: np.int8(1), 1 - agent: np.array([-1.0])}
            self.terminations = {0: np.True_, 1: 1}
            self._accumulate_rewards()
        self.agent_selection = 1 - agent
        self.show_masks()

    def render(self):
        return np.full((8, 8, 3), 20 * self.pile, np.uint8)

    def state_dict(self):
        return {"games": self.games}

    def load_state_dict(self, state):
        self.games = state["games"]


class Doors(ParallelEnv):
    """Agents see the same. Each gets 1 for taking the door that has its own number."""

    metadata = {}  # noqa: RUF012

    def __init__(self, vector=True, count=2):
        self.vector, self.possible_agents = vector, [f"guest_{n}" for n in range(count)]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,)) if self.vector else spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.light = list(self.possible_agents), (seed or 0) % 2
        return self.observations(), {}

    def observations(self):
        return dict.fromkeys(self.possible_agents, [self.light] if self.vector else self.light)

    def step(self, actions):
        self.agents = []
        rewards = {agent: door == int(agent[-1]) for agent, door in actions.items()}
        return self.observations(), rewards, True, False, None


class Higher(Doors):
    """Both guests name 0 or 1, and the higher number wins."""

    def step(self, actions):
        self.agents, lead = [], actions["guest_0"] - actions["guest_1"]
        return self.observations(), {"guest_0": lead, "guest_1": -lead}, True, False, None


class Signal(ParallelEnv):
    """The speaker sees a side and says a word. A step later the listener, who hears it, steers.

    The speaker gets 1 for naming the side, and both get 1 if the listener steers to it.
    """

    metadata = {}  # noqa: RUF012

    def __init__(self):
        self.possible_agents = ["speaker", "listener"]

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "speaker" else spaces.Box(-1, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "speaker" else spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.side = list(self.possible_agents), np.random.default_rng(seed).integers(2)
        self.heard = np.zeros(2, np.float32)
        return self.observations(), {}

    def observations(self):
        return {"speaker": self.side, "listener": self.heard}

    def step(self, actions):
        is_over, reward = bool(self.heard.any()), 0.0
        if is_over:
            self.agents, reward = [], float((actions["listener"][0] > 0) == self.side)
        else:
            self.heard[actions["speaker"]] = 1
        both = self.possible_agents
        ends = dict.fromkeys(both, is_over), dict.fromkeys(both, False)
        rewards = dict.fromkeys(both, reward)
        rewards["speaker"] += not is_over and actions["speaker"] == self.side
        return self.observations(), rewards, *ends, {}


class SignalWithState(Signal):
    def state(self):
        return [self.side, *self.heard]


class Recall(ScriptedTurns):
    """Each agent sees a cue on its first turn, and gets 1 for repeating it on its second.

    Agent a has both its turns around those of b, whose cue is another.
    """

    def __init__(self):
        moves = [Move("a"), Move("b"), Move("b", terminates="b"), Move("a", terminates="a")]
        super().__init__(moves)

    def reset(self, seed=None, options=None):
        self.cues = dict(zip("ab", np.random.default_rng(seed).integers(2, size=2), strict=True))
        super().reset()

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def observe(self, agent):
        return np.float32([2 * self.cues[agent] - 1 if self.time < 2 else 0])

    def step(self, action):
        agent = self.agent_selection
        if self.time >= 2 and action is not None:
            reward = {agent: float(action == self.cues[agent])}
            self.moves[self.time] = self.moves[self.time]._replace(rewards=reward)
        super().step(action)
