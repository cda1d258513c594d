"""Asking a policy for its value, its probabilities and its distribution."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ppo import PPO, ActorCritic, PPOError, PPOWarning, load_policy
from ppo.policy.loading import policy_to_data
from ppo.records.checkpoints import FORMAT_VERSION, write_tensors
from ppo.rollout.collector import Collector
from tests.harness import make_agent
from tests.mixed_envs import Masked, Sampler

SPLIT = spaces.Dict(seen=spaces.Box(-1, 1, (2,)), secret=spaces.Box(-1, 1, (3,)))
PRIVILEGED = "network.policy_keys=[seen] network.shared=false"
MEMORY = "network.memory_size=8 ppo.sequence_length=4 network.memory"


class Uneven(Sampler):
    """Its episodes end at random."""

    def __init__(self):
        super().__init__(spaces.Dict({key: spaces.Box(-1, 1, SPLIT[key].shape) for key in SPLIT}))

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, 1.0, bool(observation["seen"][0] > 0.6), False, {}


class Noisy(ActorCritic):
    def forward(self, states, recall=None):
        torch.rand(1)
        return super().forward(states, recall)


class NoisyPPO(PPO):
    network_class = Noisy


def scrambled(*overrides, **arguments):
    agent = make_agent(*overrides, **arguments)
    for weight in agent.policy.parameters():
        weight.data.normal_(std=0.5)
    return agent


def with_biases(action_space, biases, *overrides):
    """A policy whose head gives these logits for every observation."""
    policy = make_agent(*overrides, env=partial(Sampler, None, action_space)).policy
    layers = [m for m in policy.network.action_head.modules() if isinstance(m, torch.nn.Linear)]
    for layer, bias in zip(layers, biases, strict=True):
        layer.weight.data.zero_()
        layer.bias.data.copy_(torch.tensor(bias))
    return policy


@pytest.mark.parametrize(
    ("options", "cls"),
    [
        ("", PPO),
        (f"{PRIVILEGED} env.markov_length=3", PPO),
        (f"{PRIVILEGED} env.markov_length=2 {MEMORY}=lstm", PPO),
        (f"network.shared=false {MEMORY}=gru", PPO),
        (f"network.shared=true env.markov_length=2 {MEMORY}=gru", PPO),
        (f"{PRIVILEGED} {MEMORY}=gru", NoisyPPO),
    ],
)
def test_the_answers_are_those_of_a_rollout_and_asking_changes_nothing(options, cls):
    agent = scrambled("env.num_envs=4", options, env=Uneven, cls=cls)
    policy = agent.policy
    rollout = Collector(agent.collector.envs, policy, agent.config, frozen=True).collect()
    rollout.score(policy.network)
    starts = torch.cat([torch.ones(1, 4, dtype=torch.bool), rollout.ended[:-1]])
    assert (starts.any(1) & ~starts.all(1)).sum() > 3

    for t, started in enumerate(starts):
        observations, played = dict(rollout.observations[t].items()), rollout.actions[t]
        policy.reset(started)
        before = torch.get_rng_state()
        for _ in range(2):
            np.testing.assert_allclose(policy.value(observations), rollout.values[t], atol=1e-4)
            chances = policy.probabilities(observations)[range(4), played]
            np.testing.assert_allclose(chances, rollout.log_probs[t].exp(), atol=1e-5)
            log_probs = policy.distribution(observations).log_prob(played)
            np.testing.assert_allclose(log_probs, rollout.log_probs[t], atol=1e-4)
        assert torch.get_rng_state().equal(before)
        policy.act(observations)


@pytest.mark.parametrize("options", ["env.markov_length=2", f"{MEMORY}=gru"])
def test_acting_needs_no_privileged_parts_and_value_refuses_until_a_reset(options):
    policy = scrambled(PRIVILEGED, options, env=Uneven).policy
    informed, fresh = policy.fork(), policy.fork()
    SPLIT.seed(0)
    steps = [[SPLIT.sample(), SPLIT.sample()] for _ in range(5)]
    with pytest.raises(PPOError, match="parts that the critic reads: secret"):
        policy.value({"seen": steps[0][0]["seen"]})

    policy.value(steps[0])
    for t, step in enumerate(steps[:3]):
        policy.act([{"seen": each["seen"]} for each in step] if t == 1 else step)
        informed.act(step)
    with pytest.raises(PPOError, match="from the first call of value"):
        informed.value(steps[3])
    np.testing.assert_allclose(policy.probabilities(steps[3]), informed.probabilities(steps[3]))
    for env in 0, 1:
        with pytest.raises(PPOError, match="seen the whole episode"):
            policy.value(steps[3])
        policy.reset([env])
    for step in steps[3:]:
        np.testing.assert_allclose(policy.value(step), fresh.value(step))
        assert policy.act(step).tolist() == fresh.act(step).tolist()


def test_acting_takes_nan_in_the_place_of_a_privileged_part():
    policy = scrambled(PRIVILEGED, f"{MEMORY}=gru", env=Uneven).policy
    observation, twin = {"seen": [0.5, -0.5], "secret": [math.nan] * 3}, policy.fork()
    policy.value({"seen": [0.5, -0.5], "secret": [0.0] * 3})
    for _ in range(3):
        assert policy.act(observation) == twin.act({"seen": observation["seen"]})
    with pytest.raises(PPOError, match="NaN"):
        policy.value(observation)


def test_a_value_is_in_the_units_of_its_rewards_also_after_loading():
    policy = make_agent("ppo.critics.cost.info_key=c ppo.critics.wear.info_key=w").policy
    heads = policy.network.value_head, *policy.network.critic_heads.values()
    for head, bias in zip(heads, (2.0, 3.0, 5.0), strict=True):
        head.weight.data.zero_()
        head.bias.data.fill_(bias)
    observation = np.zeros(4)
    assert policy.value(observation) == 2

    def saved_and_loaded(scales):
        policy.reward_scales = scales
        write_tensors(path, policy_to_data(policy) | {"format_version": FORMAT_VERSION})
        return load_policy(path)

    path = Path("policy.pt")
    loaded = saved_and_loaded({"": 10.0, "cost": 0.5})
    assert [loaded.value(observation, name) for name in (None, "cost", "wear")] == [20, 1.5, 5]
    assert loaded.value([observation] * 3).tolist() == [20, 20, 20]
    with pytest.raises(PPOError, match=r"no 'cots'\. Did you mean cost"):
        loaded.value(observation, "cots")
    with pytest.raises(PPOError, match="scale of the rewards"):
        saved_and_loaded(None).value(observation)


def test_probabilities_are_shaped_like_the_action():
    space = spaces.Dict(
        a=spaces.Discrete(2, start=5),
        b=spaces.Tuple([spaces.MultiDiscrete([[2], [3]]), spaces.MultiBinary([1, 2])]),
    )
    odds = [1, 3], [1, 1, 1, 2, 5], [4, 1]
    policy = with_biases(space, [np.log(each) for each in odds])
    found = policy.probabilities([0, 0])
    np.testing.assert_allclose(found["a"], [1 / 4, 3 / 4], 1e-5)
    np.testing.assert_allclose(found["b"][0], [[[1 / 2, 1 / 2, 0]], [[1 / 8, 2 / 8, 5 / 8]]], 1e-5)
    np.testing.assert_allclose(found["b"][1], [[4 / 5, 1 / 2]], 1e-5)
    masked = policy.probabilities(np.zeros((7, 2)), np.tile([1, 1, 0, 1, 1, 1, 0], (7, 1)))
    assert (masked["a"].shape, masked["b"][1].shape) == ((7, 2), (7, 1, 2))
    np.testing.assert_allclose(masked["b"][0][6], [[[0, 1, 0]], [[1 / 3, 2 / 3, 0]]], 1e-5)


def test_a_mask_is_found_in_the_observation_or_missed_with_a_warning():
    observation = {"t": [0], "action_mask": [0, 1, 0, 0, 1, 0]}
    found = make_agent(env=lambda: Masked("observation")).policy.probabilities(observation)
    np.testing.assert_allclose(found, [0, 0.5, 0, 0, 0.5, 0], atol=0.02)
    with pytest.warns(PPOWarning, match=r"probabilities\(\) got none"):
        make_agent(env=Masked).policy.probabilities([0])


def test_a_box_has_a_distribution_which_later_training_does_not_change():
    std = "ppo.std={decay_type: trainable, initial_value: 0.5}"
    policy = with_biases(spaces.Box(0, 10, (1,)), [[0.25]], std)
    with pytest.raises(PPOError, match=r"Use distribution\(observation\)"):
        policy.probabilities([0, 0])
    distribution = policy.distribution([0, 0])
    policy.network.action_head.log_std.data.zero_()
    assert (distribution.mean.tolist(), distribution.std.tolist()) == ([[0.25]], [0.5])
    density = distribution.log_prob(torch.tensor([[0.75]])).exp().numpy()
    np.testing.assert_allclose(density, math.exp(-0.5) / (0.5 * math.sqrt(2 * math.pi)), 1e-5)


def test_a_policy_on_a_gpu_gives_the_same_answers(gpu):
    options = PRIVILEGED, f"env.markov_length=2 {MEMORY}=gru"
    on_cpu = scrambled(*options, env=Uneven).policy
    on_gpu = make_agent(*options, "run.device=cuda", env=Uneven).policy
    on_gpu.load_state_dict(on_cpu.state_dict())
    for observation in (SPLIT.sample() for _ in range(3)):
        assert on_gpu.value(observation) == pytest.approx(on_cpu.value(observation), abs=1e-5)
        chances = on_gpu.probabilities(observation)
        np.testing.assert_allclose(chances, on_cpu.probabilities(observation), atol=1e-5)
        assert on_gpu.act(observation) == on_cpu.act(observation)
