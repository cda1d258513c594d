import numpy as np
import pytest
import torch
from torch import nn

from ppo import ConfigError, PPOWarning
from tests.harness import make_agent


class Fourier(nn.Module):
    def __init__(self, space, kept_as):
        super().__init__()
        self.scale, self.dense = torch.full((8,), 3.0), nn.Linear(8, 8)
        matrix = torch.randn(4, 8)
        forms = {
            "tensor": matrix,
            "array": np.random.randn(4, 8),
            "buffer": nn.Buffer(matrix.clone()),
        }
        self.matrix = forms[kept_as]

    def forward(self, inputs):
        self.last = self.dense(inputs @ torch.as_tensor(self.matrix).float()) * self.scale
        return self.last.sin().flatten(1)


class Squeezing(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, inputs):
        return inputs.squeeze()


def with_encoder(name, kwargs="{}"):
    return make_agent(f"network.encoders.observation={{id: {__name__}:{name}, kwargs: {kwargs}}}")


@pytest.mark.parametrize("kept_as", ["tensor", "array"])
def test_a_random_matrix_that_would_not_be_loaded_is_named(kept_as):
    with pytest.warns(PPOWarning, match=r"module\.matrix is a random .* register_buffer"):
        with_encoder("Fourier", f"{{kept_as: {kept_as}}}")


def test_a_buffer_a_constant_and_a_kept_result_are_fine():
    agent = with_encoder("Fourier", "{kept_as: buffer}")
    assert any(name.endswith("module.matrix") for name in agent.policy.state_dict())


def test_an_encoder_that_loses_a_batch_of_one_is_refused():
    with pytest.raises(ConfigError, match=r"network.encoders.observation: Squeezing gave .* of 1"):
        with_encoder("Squeezing")
