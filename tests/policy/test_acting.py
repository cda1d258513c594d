import numpy as np
import pytest
import torch
from gymnasium import spaces

from ppo.exporting.standalone import StandalonePolicy
from ppo.policy import network
from ppo.policy.acting import Past, acting_step
from ppo.policy.distributions import Categorical
from ppo.rollout.collector import Collector
from tests.harness import make_agent
from tests.mixed_envs import Masked, Sampler

STATEFUL = "env.markov_length=3 network.memory_size=8"


class Uneven(Masked):
    """Masked, with random observations and with episodes that end at random."""

    def observe(self):
        self.t = 0
        _, info = super().observe()
        return self.np_random.uniform(0, 9, 1).astype(np.float32), info

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, self.np_random.random() < 0.2, False, info


@pytest.mark.parametrize(("kind", "chunked"), [("gru", False), ("lstm", True)])
def test_training_act_and_export_choose_alike_over_episode_ends(kind, chunked, monkeypatch):
    if chunked:
        monkeypatch.setattr(network, "_NUMBERS_PER_CHUNK", 1)
    monkeypatch.setattr(Categorical, "sample", lambda self: self.mode)
    options = "env.num_envs=5 ppo.rollout_steps=40 ppo.minibatch_size=2 ppo.sequence_length=2"
    agent = make_agent(STATEFUL, f"network.memory={kind}", options, env=Uneven)
    policy = agent.policy
    for weight in policy.parameters():
        weight.data.normal_()
    policy.normalizer.update(torch.tensor([[2.0], [7.0]]))
    rollout = Collector(agent.collector.envs, policy, agent.config, frozen=True).collect()
    starts = torch.cat([torch.ones(1, 5, dtype=torch.bool), rollout.ended[:-1]])
    assert (starts.any(1) & ~starts.all(1)).sum() > 10

    exported = StandalonePolicy(policy)
    blank = exported.blank_inputs(5)
    frames, memory = blank["frames"].fill_(torch.nan), blank["memory"].fill_(torch.nan)
    never_reset, differences = policy.fork(), 0
    for observations, masks, started, played in zip(
        rollout.observations, rollout.masks, starts, rollout.actions - 1, strict=True
    ):
        policy.reset(started)
        assert policy.act(observations, masks).tolist() == played.tolist()
        actions, frames, memory = exported(observations, masks, started, frames, memory)
        assert actions.tolist() == played.tolist()
        differences += never_reset.act(observations, masks).tolist() != played.tolist()
    assert differences > 5  # so a past that was not cleared would have shown


def test_the_step_clears_the_past_of_new_episodes_and_changes_none_of_its_inputs():
    agent = make_agent(STATEFUL, "network.memory=gru ppo.normalize_observations=false", env=Masked)
    stack, memory = torch.arange(6.0).view(2, 3, 1), torch.ones(2, 16)
    past, frames = Past(stack.clone(), memory.clone()), torch.tensor([[7.0], [8.0]])
    started = torch.tensor([False, True])
    result = acting_step(agent.network, agent.policy.to_states, frames, started, None, past)
    assert result.states[..., 0].tolist() == [[1, 2, 7], [8, 8, 8]]
    assert result.past.stack.equal(result.states)
    assert result.memory.sum(1).tolist() == [16, 0]
    assert past.stack.equal(stack)
    assert past.memory.equal(memory)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_decisions_states_outlast_the_next_observations(normalize):
    space = spaces.Dict(
        single=spaces.Box(1, 2, (2,)),
        double=spaces.Box(1, 2, (2,), np.float64),
        image=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        bits=spaces.MultiBinary(30),
    )
    agent = make_agent(f"ppo.normalize_observations={normalize}", env=lambda: Sampler(space))
    states = agent.collector.preview(1)
    before = states.clone()
    agent.collect()
    assert [name for name, part in states.items() if not part.equal(before[name])] == []
