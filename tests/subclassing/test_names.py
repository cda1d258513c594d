"""A subclass may use any attribute name that the manual does not reserve."""

import re

import pytest
import torch
from torch import nn

from ppo import PPO, PPOError
from ppo.subclassing.namespace import PartView
from tests.crashes import resumes_exactly
from tests.harness import ROOT, same_weights, trained

VIEWS = [name for name, member in vars(PPO).items() if isinstance(member, PartView)]
NAMES = [*VIEWS, "descent", "owned", "saved_run", "logger", "_stopping", "_parts", "_estimates"]


def test_the_manual_reserves_every_name_that_ppo_takes():
    section = (ROOT / "docs/subclassing.md").read_text().partition("## Reserved names")[2]
    listed = set(re.findall(r"`(\w+)", section.partition("\n## ")[0]))
    taken = {name for name in dir(trained()) if not name.startswith(("__", "_PPO__"))}
    assert taken - listed == set()


def test_other_names_are_the_subclasss_own_and_change_nothing():
    class Agent(PPO):
        def __init__(self, config):
            super().__init__(config)
            for name in NAMES:
                setattr(self, name, [])

        def on_iteration_end(self, metrics):
            for name in NAMES:
                getattr(self, name).append(self.iteration)

    agent, _ = resumes_exactly(cls=Agent)
    assert [getattr(agent, name) for name in NAMES] == [[1, 2, 3, 4, 5, 6]] * len(NAMES)
    plain = trained("ppo.total_steps=192")
    assert same_weights(agent.policy.state_dict(), plain.policy.state_dict())


def test_a_module_may_be_called_reward_scaler():
    class Agent(PPO):
        def on_train_start(self):
            self.reward_scaler = nn.BatchNorm1d(2)

        @torch.no_grad()
        def compute_rewards(self, rollout):
            self.reward_scaler(rollout.values)
            return rollout.rewards + self.reward_scaler.running_mean

    assert resumes_exactly(cls=Agent)[0].reward_scaler.num_batches_tracked == 6


def test_an_attribute_that_hides_a_method_is_refused_by_name():
    class Agent(PPO):
        def on_train_start(self):
            self.losses = []

    with pytest.raises(PPOError, match=r"self\.losses is a list, but PPO has a method of that"):
        trained(cls=Agent)


def test_a_flag_named_like_a_method_that_training_never_calls_does_no_harm():
    assert trained(cls=type("Agent", (PPO,), {"resume": False, "stop": 0})).steps == 128
