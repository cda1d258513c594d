"""Exporting a policy that is still in training."""

import random
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from ppo import PPO, ActorCritic, PPOError
from ppo.exporting.writing import export_policy
from tests.harness import make_agent, needs, same_weights, trained, weights


@pytest.mark.parametrize("kind", ["pt2", pytest.param("onnx", marks=needs("onnxruntime"))])
def test_training_goes_on_bit_for_bit_after_an_export(kind):
    class Local(ActorCritic):
        def forward(self, states):
            output = super().forward(states)
            if not torch.compiler.is_compiling():
                self.latest = output.value + 0 * torch.rand(1)  # with a gradient, after an update
            return output

    class Agent(PPO):
        network_class = Local

        def on_iteration_end(self, metrics):
            if self.iteration == 2 and self.config.run.dir.endswith("exports"):
                export_policy(self.policy, f"policy.{kind}")
            draws = random.random() + np.random.random() + torch.rand(1)
            self.network.value_head.bias.data += draws

    options = "run.precision=bfloat16 run.engine=eager"
    exporting, plain = (trained(options, f"run.dir={n}", cls=Agent) for n in ("exports", "plain"))
    assert Path(f"policy.{kind}").is_file()
    assert same_weights(weights(exporting.policy), weights(plain.policy))


def test_the_file_acts_as_the_live_policy_whose_past_is_kept():
    policy = make_agent("env.id=Pendulum-v1 env.markov_length=2").policy
    first, second = np.float32([[1, 0, 3]]), np.float32([[0, 1, -3]])
    action, twin = policy.act(first), policy.fork()
    lines = export_policy(policy, "policy.bin", "pt2")
    assert "  in  frames: float32 [batch, 2, 3]" in lines
    with open("policy.bin", "rb") as file:
        module = torch.export.load(file).module()
    exported, _ = module(torch.tensor(first), torch.tensor([True]), torch.zeros(1, 2, 3))
    np.testing.assert_allclose(exported, action, atol=1e-6)
    twin.act(first)
    assert policy.act(second) == twin.act(second)


def test_what_cannot_be_exported_is_named():
    policy = make_agent().policy
    with pytest.raises(PPOError, match="onnx or pt2, not 'tflite'"):
        export_policy(policy, "policy.bin", "tflite")
    policy.network.lock = threading.Lock()
    with pytest.raises(PPOError, match=r"cannot be copied.*lock"):
        export_policy(policy, "policy.pt2")
