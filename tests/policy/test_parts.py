import numpy as np
import pytest
import torch
from torch import distributions as reference

from ppo import ConfigError, get_non_linearity
from ppo.policy.distributions import Categorical, Gaussian
from ppo.policy.normalizers import ObservationNormalizer, RewardScaler
from tests.harness import make_agent


@pytest.mark.parametrize(
    ("name", "at_minus_one"),
    [
        ("relu", 0),
        ("Tanh", -0.76159),
        ("sigmoid", 0.26894),
        ("elu", -0.63212),
        ("leaky_relu", -0.01),
        ("gelu", -0.15866),
        ("silu", -0.26894),
    ],
)
def test_activations(name, at_minus_one):
    activation = get_non_linearity(name)
    assert activation(torch.tensor(-1.0)).item() == pytest.approx(at_minus_one, abs=1e-5)
    assert type(make_agent(f"network.activation={name}").network.policy_body[-1]) is type(
        activation
    )


def test_unknown_activation():
    with pytest.raises(ConfigError, match="Did you mean relu"):
        get_non_linearity("rellu")


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        ("network.policy=[8] network.value=[3,5]", (40 + 18) + (15 + 20 + 6)),
        ("network.policy=[8]", (40 + 18) + (40 + 9)),
        ("network.policy=[8] network.shared=true", 40 + 18 + 9),
        ("network.policy=[]", 10 + 5),
    ],
)
def test_network_sizes(sizes, count):
    assert sum(each.numel() for each in make_agent(sizes).network.parameters()) == count


def test_categorical_agrees_with_torch():
    logits, actions = torch.randn(5, 4), torch.tensor([0, 1, 2, 3, 0])
    ours, theirs = Categorical(logits), reference.Categorical(logits=logits)
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    samples = Categorical(torch.tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3)).sample()
    assert (samples.bincount() / 20_000).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


def test_gaussian_agrees_with_torch():
    mean, log_std, actions = torch.randn(5, 3), torch.randn(3), torch.randn(5, 3)
    ours = Gaussian(mean, log_std)
    theirs = reference.Independent(reference.Normal(mean, log_std.exp()), 1)
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    samples = Gaussian(torch.full((20_000, 1), 2.0), torch.tensor([0.5]).log()).sample()
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((2, 0.5), abs=0.01)


def test_running_moments_equal_those_of_all_the_data():
    data = np.random.default_rng(0).normal(1e6, 0.01, (100, 2))
    normalizer = ObservationNormalizer((2,))
    for part in np.split(data, [1, 1, 8, 60]):
        normalizer.update(torch.from_numpy(part))
    np.testing.assert_allclose(normalizer.mean, data.mean(0), rtol=1e-12)
    np.testing.assert_allclose(normalizer.variance, data.var(0), rtol=1e-6)
    expected = (data - data.mean(0)) / data.std(0)
    np.testing.assert_allclose(normalizer(torch.from_numpy(data)), expected, atol=1e-3)


def test_rewards_are_scaled_by_the_std_of_the_discounted_return():
    scaler = RewardScaler(1, gamma=0.5)
    yes, no = [True], [False]
    scaler(torch.tensor([[4.0], [4.0]]), torch.tensor([no, no]), torch.tensor([yes, yes]))
    rewards = torch.tensor([[4.0], [99.0], [2.0]])
    scaled = scaler(rewards, torch.tensor([yes, no, no]), torch.tensor([yes, no, yes]))
    assert scaled[0].item() == pytest.approx(4 / np.std([4, 6, 7, 2]))
