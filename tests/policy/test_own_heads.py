"""`ActorCritic.build_action_head`, and the pointer example."""

import json
from functools import partial

import pytest
import torch
from gymnasium import spaces
from torch import nn

from ppo import (
    PPO,
    ActorCritic,
    Categorical,
    Distribution,
    PPOError,
    PPOWarning,
    SetEncoder,
    load_config,
    load_policy,
)
from ppo.__main__ import main
from ppo.policy.distributions import Bernoulli
from tests.crashes import resumes_exactly
from tests.harness import ROOT, make_agent, read_json, same_weights, trained, weights
from tests.mixed_envs import Masked, Sampler

UNITS = spaces.Box(-1, 1, (5, 3))
ORDER = spaces.Dict(force=spaces.Box(-1, 1, (2,)), target=spaces.Discrete(5))


def encoder(name="ppo:SetEncoder"):
    return f"network.encoders={{observation: {{id: '{name}', kwargs: {{width: 8}}}}}}"


class Head(nn.Module):
    def __init__(self, width, size, make=Categorical):
        super().__init__()
        self.layer, self.make = nn.Linear(width, size), make

    def forward(self, features):
        return self.make(self.layer(features))


class Pointer(Head):
    def forward(self, features, entities):
        embeddings, present = entities["observation"]
        return Categorical((embeddings @ self.layer(features)[..., None])[..., 0]).masked(present)


class Unmaskable(Categorical):
    masked = Distribution.masked


class Doubled(SetEncoder):
    def forward(self, inputs):
        return super().forward(inputs).repeat(1, 2)


class Repeatable(Sampler):
    def __init__(self):
        super().__init__(spaces.Box(-1, 1, UNITS.shape), ORDER)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed or 0)


def with_head(build):
    class Network(ActorCritic):
        def build_action_head(self, entity_sizes):
            return build(self.feature_size)

    return type("Agent", (PPO,), {"network_class": Network})


class Commanding(ActorCritic):
    def build_action_head(self, entity_sizes):
        head = super().build_action_head(entity_sizes)
        head.replace("target", Pointer(self.feature_size, entity_sizes["observation"]))
        return head


class Commander(PPO):
    network_class = Commanding


def test_masks_apply_to_a_head_of_the_users():
    agent = trained(cls=with_head(partial(Head, size=6)), env=Masked)  # an illegal action raises
    assert type(agent.network.action_head) is Head


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda width: None, "must return an nn.Module"),
        (partial(nn.Linear, out_features=6), "must return a ppo.Distribution.* not a torch.Tensor"),
        (partial(Head, size=6, make=torch.distributions.Bernoulli), "not a torch.distributions"),
        (partial(Head, size=5), "mask_size of 5, but Discrete.* has 6"),
        (partial(Head, size=6, make=Bernoulli), r"float32 \[3, 6\], but .* needs .*int64 \[3\]"),
        (partial(Head, size=6, make=Unmaskable), "would ignore the env's masks"),
        (partial(Pointer, size=6), "network.encoders: .* takes `entities`, but no part"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(build, message, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    with pytest.raises(PPOError, match=message) as caught:
        make_agent(cls=with_head(build), env=Masked)
    assert "Network.build_action_head()" in str(caught.value)


@pytest.mark.parametrize("name", ["ppo:SetEncoder", f"{__name__}:Doubled"])
def test_a_pointer_serves_one_part_of_an_action_and_follows_its_entity(name):
    options = "run.precision=bfloat16 ppo.total_steps=32"
    agent = trained(encoder(name), options, cls=Commander, env=partial(Sampler, UNITS, ORDER))
    network = load_policy(agent.run_dir).network
    states, order = torch.rand(4, 1, 5, 3), torch.randperm(5)
    states[:, :, 2] = 0
    before = network(states).distribution.parts
    after = network.decide(states[:, :, order])[0].parts
    assert not before["target"].probs[:, 2].any()
    torch.testing.assert_close(after["target"].probs, before["target"].probs[:, order])
    torch.testing.assert_close(after["force"].mean, before["force"].mean)


def test_a_pointer_resumes_exactly_with_memory_and_stacks():
    options = "network.memory=lstm env.markov_length=2 ppo.sequence_length=4"
    resumes_exactly(encoder(), options, cls=Commander, env=Repeatable)


def test_a_subclass_that_had_the_new_names_trains_as_it_would_without_them():
    class Unnamed(ActorCritic):
        def __init__(self, spec):
            super().__init__(spec)
            self.action_head = Head(self.feature_size, 2)

    class Named(ActorCritic):
        def __init__(self, spec):
            super().__init__(spec)
            self.has_own_code, self.actions = "yes", 2
            self.action_head = self.build_action_head(self.feature_size)

        def build_action_head(self, width):
            return Head(width, self.actions)

    first, second = (
        trained(cls=type("Agent", (PPO,), {"network_class": kind})).network
        for kind in (Unnamed, Named)
    )
    assert same_weights(weights(first), weights(second))
    assert second.has_own_code == "yes"


def test_a_method_with_other_arguments_that_has_no_effect_gets_a_warning():
    class Network(ActorCritic):
        def build_action_head(self):
            return Head(self.feature_size, 2)

    with pytest.warns(PPOWarning, match=r"define it as build_action_head\(self, entity_sizes\)"):
        make_agent(cls=type("Agent", (PPO,), {"network_class": Network}))


def test_the_example_learns_on_the_fused_engine_and_plays_with_more_entities(capsys):
    overrides = ["run.engine=fused", "run.device=cpu", "run.verbose=false", "eval.every=0"]
    overrides += ["ppo.total_steps=3072", "ppo.rollout_steps=32", "ppo.epochs=3"]
    agent = PPO(load_config(ROOT / "examples/pointer.yaml", overrides))
    agent.train()
    facts = read_json(agent.run_dir)
    assert facts["engine"]["name"] == facts["acting_engine"]["name"] == "fused"
    assert main(["evaluate", str(agent.run_dir), "env.kwargs.count=12", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > 2.5  # guessing gets 10 / 12
