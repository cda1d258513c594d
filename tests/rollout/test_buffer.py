import numpy as np
import torch
from gymnasium import spaces

from ppo.policy.distributions import Categorical
from tests.harness import make_agent
from tests.mixed_envs import Masked, Sampler


def test_revaluing_gives_the_new_values_and_computes_no_log_probability(monkeypatch):
    agent = make_agent("network.memory=gru", env=Masked)
    rollout = agent.collect()
    agent.network.value_head.bias.data += 5
    monkeypatch.setattr(Categorical, "log_prob", None)
    revalued = rollout.revalued(agent.network)
    torch.testing.assert_close(revalued.values, rollout.values + 5)
    torch.testing.assert_close(revalued.next_values, rollout.next_values + 5)
    assert revalued.log_probs is rollout.log_probs


def test_moving_a_rollout_keeps_raw_observations_and_stores_images_once():
    space = spaces.Dict(image=spaces.Box(0, 255, (4, 4, 3), np.uint8), x=spaces.Box(99, 101, (1,)))
    rollout = make_agent(env=lambda: Sampler(space)).collect()
    assert rollout.states["x"].max() <= 10 < 99 <= rollout.observations["x"].min()
    assert rollout.observations["image"].data_ptr() == rollout.states["image"].data_ptr()
