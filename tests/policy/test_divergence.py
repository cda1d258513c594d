import pytest
import torch
from gymnasium import spaces
from torch import distributions as reference

from ppo import PPO, Categorical, Distribution, PPOError, kl_divergence
from ppo.policy.distributions import Bernoulli, Gaussian, Joint
from ppo.policy.heads import action_head
from tests.harness import read_json, tiny_config, trained
from tests.mixed_envs import Sampler

BOX, CHOICES = spaces.Box(-1, 1, (3,)), spaces.MultiDiscrete([2, 4, 3])
MIXED = spaces.Dict(a=spaces.Discrete(3), b=BOX, c=spaces.MultiBinary(2), d=CHOICES)


def in_torch(ours):
    """The independent factors of one of our distributions, each with its batch axis first."""
    match type(ours).__name__:
        case "Joint":
            return [factor for part in ours.parts.values() for factor in in_torch(part)]
        case "MultiCategorical":
            rows = zip(ours.logits.unbind(1), CHOICES.nvec, strict=True)
            return [reference.Categorical(logits=logits[:, :count]) for logits, count in rows]
        case "Categorical":
            return [reference.Categorical(logits=ours.logits)]
        case "Bernoulli":
            return [reference.Bernoulli(logits=ours.logits)]
        case "Beta":
            return [reference.Beta(ours.alpha, ours.beta)]
        case "Gaussian":
            return [reference.Normal(ours.mean, ours.std)]
    normal = reference.Normal(ours.mean, ours.std)
    return [reference.TransformedDistribution(normal, reference.TanhTransform())]


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (spaces.Discrete(5), ""),
        (CHOICES, ""),
        (spaces.MultiBinary(4), ""),
        (BOX, ""),
        (BOX, "ppo.distribution=squashed"),
        (BOX, "ppo.distribution=beta"),
        (MIXED, "ppo.sde_steps=4"),
    ],
)
def test_values_and_gradients_are_those_of_torch(space, options):
    config = tiny_config("ppo.std={decay_type: trainable, initial_value: 1}", options).ppo
    heads = torch.nn.ModuleList(action_head(4, space, config) for _ in range(2))
    for weight in heads.parameters():
        weight.data.normal_(std=0.5)
    p, q = (head(torch.randn(7, 4)) for head in heads)
    pairs = zip(in_torch(p), in_torch(q), strict=True)
    expected = sum(reference.kl_divergence(*pair).reshape(7, -1).sum(1) for pair in pairs)
    found = kl_divergence(p, q)
    torch.testing.assert_close(found, expected)
    ours, theirs = (
        torch.autograd.grad(result.sum(), list(heads.parameters()), retain_graph=True)
        for result in (found, expected)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert kl_divergence(p, p).abs().max() < 1e-6


@pytest.mark.parametrize("by_infinity", [False, True])
def test_masked_actions_count_for_nothing(by_infinity):
    logits = torch.randn(2, 6, 4, requires_grad=True)
    legal = torch.tensor([True, False, True, True]).expand(6, 4)
    p, q = (Categorical(each).masked(legal) for each in logits)
    if by_infinity:
        p, q = (Categorical(each.masked_fill(~legal, -torch.inf)) for each in logits)
    expected = reference.kl_divergence(
        *(reference.Categorical(logits=each[:, [0, 2, 3]]) for each in logits)
    )
    found = kl_divergence(p, q)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(kl.sum(), logits) for kl in (found, expected)))
    assert kl_divergence(p, Categorical(logits[1])).max() < 10
    assert kl_divergence(Categorical(logits[1]), p).min() > 1e15


class Renamed(Categorical):
    pass


class Tempered(Categorical):
    def log_prob(self, actions):
        return super().log_prob(actions) / 2


def test_unlike_and_unknown_kinds_are_refused():
    row = torch.zeros(2, 3)
    three = Categorical(row)
    assert isinstance(three, Distribution)
    assert kl_divergence(Renamed(row), three).tolist() == [0, 0]
    for p, q, message in [
        (three, Bernoulli(row), "one kind, not a Categorical and a Bernoulli"),
        (three, Categorical(row[:, :1]), "same number of actions in p and q, not 3 and 1"),
        (Gaussian(row, row), Gaussian(row[:, :1], row[:, :1]), "same action size"),
        (Joint({"a": three}, [1]), Joint({"b": three}, [1]), "same parts"),
        (three, Tempered(row), "no formula for a .*Tempered"),
        (reference.Categorical(logits=row), three, "no formula for a torch.distributions"),
        (row, three, "no formula for a torch.Tensor"),
    ]:
        with pytest.raises(PPOError, match=message):
            kl_divergence(p, q)


class Smooth(PPO):
    def losses(self, batch, output):
        other = self.network.action_head(output.features.roll(1, 0))
        return {
            **super().losses(batch, output),
            "kl": kl_divergence(output.distribution, other).mean(),
        }


@pytest.mark.parametrize("kind", ["beta", pytest.param("squashed", marks=pytest.mark.soak)])
def test_the_fused_engine_records_it(kind):
    options = f"run.engine=fused ppo.distribution={kind}"
    agent = trained(options, cls=Smooth, env=lambda: Sampler(action_space=MIXED))
    assert read_json(agent.run_dir)["engine"]["name"] == "fused"
