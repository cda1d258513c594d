import pytest
import torch
from torch import nn

from ppo import PPO, ConfigError
from ppo.optim.flat_adam import gradient_step_for
from ppo.optim.weight_decay import WeightDecay
from tests.harness import make_agent, weights


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop])
def test_a_vetoed_step_decays_nothing(kind):
    layer = nn.Linear(1, 1)
    nn.init.ones_(layer.weight)
    optimizer = kind(layer.parameters(), lr=0.1)
    stepper = gradient_step_for(optimizer, None, decay=WeightDecay.of(layer, 2))
    for veto in False, True, False:  # a veto also holds for the steps after it
        stepper.step(0 * layer(torch.ones(1)).sum(), torch.tensor(veto))
    assert layer.weight.item() == pytest.approx(0.8)


class Idle(PPO):
    """It has no gradient, so that only the decay moves a weight."""

    def __init__(self, config):
        super().__init__(config)
        self.own = nn.Linear(2, 2)
        self.network.value_head.requires_grad_(False)

    def losses(self, batch, output):
        terms = super().losses(batch, output)
        return {"nothing": 0 * (sum(terms.values()) + self.own.weight.sum())}


class IdleSGD(Idle):
    def build_optimizer(self, groups):
        return torch.optim.SGD(groups)


@pytest.mark.parametrize("engine", ["eager", "fused"])
@pytest.mark.parametrize("cls", [Idle, IdleSGD])
def test_only_the_networks_learning_weights_decay_each_at_its_rate(cls, engine):
    agent = make_agent(
        "env.id=Pendulum-v1 ppo.weight_decay=2 ppo.learning_rate=0.01 ppo.value_learning_rate=0.05",
        f"network.value_layer_norm=true run.engine={engine}",
        cls=cls,
    )
    before, own = weights(agent.network), agent.own.weight.clone()
    agent.train()
    steps = 4 * 2  # iterations and epochs, with one minibatch in each
    factors = {
        "policy_body.1.weight": 0.98**steps,
        "action_head.mean.weight": 0.98**steps,
        "value_body.1.weight": 0.9**steps,
    }
    expected = {name: tensor * factors.get(name, 1) for name, tensor in before.items()}
    torch.testing.assert_close(weights(agent.network), expected)
    assert agent.own.weight.equal(own)


def test_a_decay_that_would_erase_the_weights_is_refused():
    with pytest.raises(ConfigError, match=r"ppo\.weight_decay.*10000 times the learning rate"):
        make_agent("ppo.weight_decay=1e4").train()
