"""Ordinary Python in a subclass does on a GPU what it does on the CPU."""

from collections import deque

import pytest
import torch
from torch import nn

from ppo import PPO, ActorCritic, PPOWarning
from tests.harness import make_agent, same_weights, trained

CUDA = "run.device=cuda"


class Counting(ActorCritic):
    def __init__(self, spec):
        super().__init__(spec)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, states, recall=None):
        output = super().forward(states, recall)
        self.calls += 1
        self.penalty = output.value.square().mean()  # a tensor that deepcopy refuses
        return output


class WithCounting(PPO):
    network_class = Counting


class Hooked(PPO):
    """Has the stock network, and listens to it."""

    def on_train_start(self):
        self.calls = torch.zeros((), device=self.device)
        self.network.policy_body.register_forward_pre_hook(self.count_call)

    def count_call(self, module, inputs):
        self.calls += 1


@pytest.mark.parametrize("kind", [WithCounting, Hooked])
def test_what_a_network_writes_while_it_acts_is_kept(cuda, kind):
    agents = (trained(device, "ppo.total_steps=64", cls=kind) for device in ("", CUDA))
    on_cpu, on_gpu = (float((a if kind is Hooked else a.network).calls) for a in agents)
    assert on_gpu == on_cpu > 32


def test_a_small_stock_network_acts_from_one_copy_that_follows_the_weights(cuda):
    agent = make_agent(CUDA)
    agent.prepare()
    agent.estimate(rollout := agent.collect())
    actor = agent.collector.actor
    copy = actor.network
    agent.update(rollout)
    agent.collect()
    assert actor.network is copy
    learned = {name: weight.cpu() for name, weight in agent.network.state_dict().items()}
    assert same_weights(copy.state_dict(), learned)


class Remembering(PPO):
    def on_train_start(self):
        self.average = self.noise = None
        self.history, self.recent, self.on_host = [], deque(maxlen=3), []

    def compute_rewards(self, rollout):
        if self.average is None:
            self.average = rollout.rewards.mean(0)
            self.noise = torch.Generator(self.device).manual_seed(1)
        self.average = 0.9 * self.average + 0.1 * rollout.values.mean(0)
        self.history.append(rollout.values[0].clone())
        self.recent.append(rollout.values[1].clone())
        self.on_host.append(rollout.values[2].cpu())
        bonus = torch.stack([self.average, *self.history, *self.recent]).mean(0)
        bonus += torch.stack(self.on_host).mean(0).to(self.device)
        return rollout.rewards + bonus * torch.rand((), device=self.device, generator=self.noise)


def test_tensors_that_training_made_come_back_on_their_device(cuda):
    options = CUDA, "ppo.learning_rate=1e-3 ppo.entropy_coef=0"
    unbroken = trained(*options, cls=Remembering)
    run = trained(*options, "ppo.total_steps=64", cls=Remembering).run_dir
    (resumed := PPO.resume(run, ["ppo.total_steps=128"])).train()
    torch.testing.assert_close(resumed.history, unbroken.history)
    assert not resumed.on_host[0].is_cuda
    with pytest.warns(PPOWarning, match="self.noise could not be rebuilt"):
        (on_cpu := PPO.resume(run, ["ppo.total_steps=160", "run.device=cpu"])).train()
    assert not on_cpu.average.is_cuda
