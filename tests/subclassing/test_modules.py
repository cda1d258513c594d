"""A subclass's modules learn wherever it keeps them, and whenever it thaws them."""

import collections
import dataclasses
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from ppo import PPO, ActorCritic, PPOError, PPOWarning
from ppo.subclassing.modules import AgentModules
from ppo.subclassing.namespace import Namespace
from tests.crashes import resumes_exactly
from tests.harness import make_agent, same_weights, trained, weights


@dataclasses.dataclass
class Heads:
    cost: nn.Module


class Holder(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layers = [layer]


PLACES = {
    "attribute": (lambda m: m, lambda kept: kept),
    "two containers": (lambda m: {"cost": [m]}, lambda kept: kept["cost"][0]),
    "dataclass": (Heads, lambda kept: kept.cost),
    "object in a tuple": (lambda m: (SimpleNamespace(head=m),), lambda kept: kept[0].head),
    "UserDict": (lambda m: collections.UserDict(head=m), lambda kept: kept["head"]),
    "plain list in a module": (Holder, lambda kept: kept.layers[0]),
}


def keeping(place):
    put, get = PLACES[place]

    class Agent(PPO):
        def on_train_start(self):
            self.kept = put(nn.Linear(1, 1))

        def losses(self, batch, output):
            error = get(self.kept)(output.value[:, None]) - 2
            return super().losses(batch, output) | {"own": error.square().mean()}

    return Agent


@pytest.mark.parametrize("place", list(PLACES)[1:])
def test_a_nested_module_learns_and_resumes_as_one_in_an_attribute_does(place):
    agent, _ = resumes_exactly("eval.every=0", cls=keeping(place))
    direct = trained("ppo.total_steps=192", cls=keeping("attribute"))
    assert same_weights(weights(PLACES[place][1](agent.kept)), weights(direct.kept))


def test_nested_modules_are_moved_to_the_networks_device_without_an_agent():
    network = make_agent().network.to("meta")
    owner = SimpleNamespace(heads={"cost": [Heads(nn.Linear(1, 1))]})
    modules = AgentModules(Namespace(owner), network, runs_users_code=True)
    optimizer = torch.optim.SGD(modules.parameter_groups((1e-3, 1e-3)))
    modules.complete(optimizer)
    layer = owner.heads["cost"][0].cost
    assert layer.weight.is_meta
    assert optimizer.param_groups[0]["params"][-1] is layer.bias


def test_a_nested_module_that_the_user_gives_to_the_optimizer_keeps_its_own_group():
    class Agent(keeping("dataclass")):
        def build_optimizer(self, groups):
            return torch.optim.Adam([*groups, {"params": self.kept.cost.parameters(), "lr": 0.1}])

    agent, _ = resumes_exactly(cls=Agent)
    assert [len(group["params"]) for group in agent.optimizer.param_groups] == [4, 4, 2]


def test_a_helper_with_an_optimizer_of_its_own_is_left_to_it():
    class Agent(keeping("object in a tuple")):
        def on_train_start(self):
            super().on_train_start()
            self.kept[0].optimizer = torch.optim.SGD(self.kept[0].head.parameters(), 0.1)
            self.before = weights(self.kept[0].head)

    agent = trained(cls=Agent)
    assert same_weights(agent.before, weights(agent.kept[0].head))


def test_a_nested_module_that_comes_too_late_is_warned_of_once():
    class Agent(PPO):
        def on_iteration_start(self):
            self.late = {"heads": [nn.Linear(1, 1)]}

    with pytest.warns(PPOWarning, match=r"self\.late holds weights that no optimizer") as caught:
        trained("run.checkpoint_every=32", cls=Agent)
    assert len(caught) == 1


def test_a_layer_that_a_network_keeps_in_a_plain_list_is_warned_of():
    class Network(ActorCritic):
        def __init__(self, spec):
            super().__init__(spec)
            self.extras = [nn.Linear(1, 1)]

    with pytest.warns(PPOWarning, match=r"self\.network\.extras\[0\] is in a plain Python"):
        trained(cls=type("Agent", (PPO,), {"network_class": Network}))


def test_an_optimizer_that_takes_the_place_of_ours_is_refused():
    class Agent(PPO):
        def on_train_start(self):
            self.head = nn.Linear(1, 1)
            self.optimizer = torch.optim.SGD(self.head.parameters(), 0.1)

    with pytest.raises(PPOError, match=r"self\.optimizer is the one that PPO steps"):
        trained(cls=Agent)


def test_a_module_on_the_class_is_warned_of():
    class Agent(PPO):
        head = nn.Linear(1, 1)

        def value_loss(self, batch, output):
            return self.head(output.value[:, None]).mean()

    with pytest.warns(PPOWarning, match=r"Agent\.head holds weights that no optimizer has"):
        trained(cls=Agent)


def thawing(at, optimizer=None):
    class Agent(PPO):
        def on_train_start(self):
            self.network.policy_body.requires_grad_(False)
            self.network.value_body.requires_grad_(False)
            self.first = weights(self.network)

        def build_optimizer(self, groups):
            return (optimizer or super().build_optimizer)(groups)

        def on_iteration_end(self, metrics):
            body = self.network.policy_body[1].weight
            assert body.equal(self.first["policy_body.1.weight"]) == (self.iteration <= at)
            if self.iteration == at:
                self.network.requires_grad_(True)

    return Agent


def only_what_learns(groups):
    for group in groups:
        group["params"] = [weight for weight in group["params"] if weight.requires_grad]
    return torch.optim.RMSprop(groups)


@pytest.mark.parametrize("optimizer", [None, only_what_learns])
@pytest.mark.parametrize("at", [1, 2, 3], ids=["before", "at", "after the checkpoint"])
def test_weights_that_begin_frozen_learn_once_thawed_and_resume_exactly(at, optimizer):
    agent, _ = resumes_exactly("eval.every=0", cls=thawing(at, optimizer))
    now = weights(agent.network)
    assert not any(now[name].equal(agent.first[name]) for name in now)


def test_thawed_weights_of_the_critic_follow_its_rate():
    agent = trained("ppo.value_learning_rate=0", cls=thawing(1))
    assert agent.network.value_body[1].weight.equal(agent.first["value_body.1.weight"])


def test_a_policy_that_is_thawed_after_a_warm_up_of_the_critic_follows_its_own_rate():
    class Agent(PPO):
        def on_train_start(self):
            self.network.policy_body.requires_grad_(False)
            self.network.action_head.requires_grad_(False)

        def on_iteration_end(self, metrics):
            self.network.requires_grad_(True)

    agent, _ = resumes_exactly("ppo.learning_rate=1e-4 ppo.value_learning_rate=1e-2", cls=Agent)
    groups = {
        group["name"]: (group["lr"], len(group["params"])) for group in agent.optimizer.param_groups
    }
    assert groups == {"policy": (1e-4, 4), "value": (1e-2, 4)}
