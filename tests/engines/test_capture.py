"""The rules of capture, without a GPU or a compiler.

Both fast engines run a recording of the step: the graph engine captures it and the compiled one
compiles it. Here it is replayed as it is, so anything that either would freeze is frozen too.
"""

import re

import numpy as np
import pytest
import torch
from torch import nn

from ppo import PPO, ActorCritic, ConfigError, NonFiniteError, PPOError, PPOWarning
from tests.crashes import resumes_exactly
from tests.harness import (
    EVERYTHING,
    ROOT,
    make_agent,
    read_json,
    same_weights,
    trained,
    weights,
)
from tests.replaying import AUTO, FAST, build_with, replay_recordings, same_run


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    return replay_recordings(monkeypatch)


@pytest.mark.parametrize(
    "overrides",
    [
        "ppo.minibatch_size=8 ppo.clip={initial_value: 0.01} ppo.entropy_coef={initial_value: 1}",
        "env.id=Pendulum-v1 env.markov_length=3 ppo.std={initial_value: 1} ppo.value_clip=0.01",
        "ppo.target_kl=1e-4 ppo.epochs=30 "
        "ppo.learning_rate={decay_type: adaptive, initial_value: 1e-3}",
        "env.id=FrozenLake-v1 network.shared=true ppo.value_learning_rate=1e-2",
        "env.id=tests.toy_envs:Spot network.policy=[{out_channels: 2, kernel_size: 9}]",
        "run.precision=bfloat16",
        pytest.param(EVERYTHING[0], marks=pytest.mark.soak),  # the test of a resume records it too
        EVERYTHING[1],
        *(
            f"python_path=[{ROOT / 'examples'}] agent={agent}"
            for agent in (
                "kl_penalty:KLPenaltyPPO",
                "auxiliary_loss:AuxiliaryPPO options.prediction_coef={initial_value: 1}",
                "intrinsic_reward:CuriousPPO",
                "null env.id=tensor_env:Reach env.kwargs={num_envs: 2, device: cpu}",
            )
        ),
    ],
)
def test_one_recording_follows_new_data_and_new_scheduled_values(overrides, replays):
    agent = same_run(overrides)
    assert len(replays) == 2  # the minibatch step and the acting step, once each
    facts = read_json(agent.run_dir)
    assert facts["engine"]["name"] == facts["acting_engine"]["name"] == "compiled"


def test_noise_and_state_kept_in_tensors_are_replayed_and_the_proof_leaves_no_trace():
    class Agent(PPO):
        def on_train_start(self):
            self.calls, self.norm = torch.zeros(()), nn.BatchNorm1d(1)

        def losses(self, batch, output):
            self.calls.add_(1)
            noisy = self.norm(output.value[:, None]) * torch.randn(32, 1) * torch.tensor([0.1])
            return super().losses(batch, output) | {"noisy": noisy.mean() * self.calls}

    agent = same_run(cls=Agent)
    assert agent.calls == agent.norm.num_batches_tracked == 4 * 2


def test_a_nan_is_reported_and_undone_alike():
    messages = []
    for engine in FAST, "run.engine=eager":
        agent = make_agent("env.id=Pendulum-v1 ppo.learning_rate=1e6", engine)
        before = weights(agent.network)
        with pytest.raises(NonFiniteError) as caught:
            agent.train()
        assert same_weights(before, agent.network.state_dict())
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_run_resumes_exactly_on_a_fast_engine_and_moves_to_another():
    resumes_exactly(FAST, EVERYTHING[0])
    with pytest.warns(PPOWarning, match="the engine was compiled and is now eager"):
        PPO.resume("run", ["run.engine=eager", "ppo.total_steps=224"]).train()


SETTINGS = {}


def changing(read, change):
    """An agent whose extra term is weighted by `read(agent)`, until `change` after iteration 2."""

    class Agent(PPO):
        def on_train_start(self):
            self.number, self.tensor, self.array = 1.0, torch.ones(()), np.ones(1, np.float32)
            SETTINGS["weight"] = 1.0

        def losses(self, batch, output):
            return super().losses(batch, output) | {"mine": (read(self) * output.value).mean()}

        def on_iteration_end(self, metrics):
            if self.iteration == 2:
                change(self)

    return Agent


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda a: a.number, lambda a: setattr(a, "number", 1.001)),
        (lambda a: a.tensor, lambda a: setattr(a, "tensor", a.tensor * 2)),
        (lambda a: SETTINGS["weight"], lambda a: SETTINGS.update(weight=2.0)),
        (lambda a: torch.tensor(a.number), lambda a: setattr(a, "number", 2.0)),
        (lambda a: torch.from_numpy(a.array), lambda a: a.array.fill(2)),
        (lambda a: a.tensor.exp() if a.iteration >= 2 else a.tensor, lambda a: None),
    ],
)
def test_a_changed_python_value_takes_effect_and_the_user_is_told(read, change):
    with pytest.warns(PPOWarning, match="changed.*Using the eager engine") as caught:
        agent = same_run(cls=changing(read, change), engine=AUTO)
    assert len(caught) == 1
    assert "changed" in read_json(agent.run_dir)["engine"]["reason"]
    with pytest.raises(PPOError, match=r"changed.*Or set run\.engine=eager"):
        trained(FAST, cls=changing(read, change))


@pytest.mark.parametrize(
    "change", [lambda a: a.tensor.mul_(2), lambda a: a.optimizer.param_groups[0].update(lr=0.1)]
)
def test_what_is_changed_in_place_just_takes_effect(change):
    agent = same_run("ppo.learning_rate=1e-3", cls=changing(lambda a: a.tensor, change))
    assert agent.engine.name == "compiled"


def test_hooks_and_losses_set_on_a_plain_agent_are_watched_too():
    agent = make_agent(FAST)
    agent.value_loss = lambda batch, output: agent.iteration * output.value.mean()
    with pytest.raises(PPOError, match="has changed"):
        agent.train()


def test_a_changed_value_in_the_network_is_caught_before_it_acts():
    class Network(ActorCritic):
        gain = 1.0

        def forward(self, states):
            return super().forward(states * self.gain)

    class Agent(PPO):
        network_class = Network

        def on_iteration_end(self, metrics):
            self.network.gain += 1

    with pytest.raises(PPOError, match=r"acting step: forward\(\) .* at test_capture\.py:\d+"):
        trained(FAST, cls=Agent)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
@pytest.mark.parametrize(
    "change",
    [
        lambda body: setattr(body[-1], "negative_slope", 0.5),
        lambda body: body.register_forward_hook(lambda module, inputs, output: 2 * output),
    ],
)
def test_a_stock_network_that_a_hook_changes_is_caught_before_it_acts(
    change, optimizer, monkeypatch
):
    monkeypatch.setattr("ppo.assembly.engine_choices.ACTIONS_WORTH_COMPILING", 1)

    class Agent(PPO):
        def build_optimizer(self, groups):
            return optimizer(groups)

        def minibatch_step(self, indices):  # so with SGD the update is eager
            return super().minibatch_step(indices)

        def on_iteration_end(self, metrics):
            if self.iteration == 2:
                change(self.network.policy_body)

    with pytest.warns(PPOWarning, match="changed") as caught:
        same_run("network.activation=leaky_relu", cls=Agent, engine=AUTO)
    assert "cannot run the acting step" in str(caught[0].message)


def move_a_weight(agent):
    bias = agent.network.policy_body[1].bias
    bias.data = bias + 1


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
        lambda a: a.network.policy_body.requires_grad_(False),
        move_a_weight,
    ],
)
def test_new_settings_frozen_weights_and_new_storage_are_built_anew(change, replays):
    agent = same_run(cls=changing(lambda a: 1, change))
    assert agent.engine.name == agent.collector.actor.engine.name == "compiled"
    assert len(replays) > 2


class Thawing(PPO):
    def on_train_start(self):
        self.network.policy_body.requires_grad_(False)
        self.before = weights(self.network.policy_body)

    def on_iteration_end(self, metrics):
        if self.iteration == 1:
            self.network.policy_body.requires_grad_(True)


def test_thawed_weights_learn_on_a_fast_engine_and_resume_exactly():
    agent = same_run(cls=Thawing)
    body = agent.network.policy_body
    assert not any(now.equal(agent.before[name]) for name, now in body.state_dict().items())
    assert agent.optimizer.state[body[1].weight]["step"] == 3 * 2
    resumes_exactly(FAST, cls=Thawing)


def test_an_engine_gives_up_on_weights_that_are_frozen_and_thawed_all_the_time():
    class Agent(PPO):
        def on_iteration_end(self, metrics):
            self.network.policy_body.requires_grad_(self.iteration % 2 == 0)

    with pytest.warns(PPOWarning, match="being frozen.*changed more than 3 times"):
        same_run("ppo.total_steps=192", cls=Agent, engine=AUTO)


def remember(agent, value):
    agent.latest = value.detach()
    return value.mean()


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda a, v: v.mean() if v.mean() > 0 else -v.mean(), "depends on a tensor's values"),
        (lambda a, v: v.mean() / v.std().item(), "depends on a tensor's values"),
        (lambda a, v: v[v > -99].mean(), "depends on a tensor's values"),
        (lambda a, v: v.mean() * float(v.detach().numpy().max()), "depends on a tensor's values"),
        (lambda a, v: v.mean() * a.scheduled["clip"].tolist(), "depends on a tensor's values"),
        (remember, "remember() changes Agent.latest at test_capture.py"),
    ],
)
def test_a_step_that_needs_its_python_falls_back_with_the_cause(term, cause):
    class Agent(PPO):
        def losses(self, batch, output):
            return super().losses(batch, output) | {"mine": term(self, output.value)}

    with pytest.warns(PPOWarning, match=re.escape(cause)) as caught:
        same_run(cls=Agent, engine=AUTO)
    assert "\n" not in str(caught[0].message)
    with pytest.raises(PPOError, match=re.escape(cause)):
        trained(FAST, cls=Agent)


def wrong(graph, inputs):
    @torch.no_grad()
    def step():
        outputs = graph(*inputs)
        max(inputs, key=torch.numel).mul_(1.01)
        return outputs

    return step


def broken(graph, inputs):
    max(inputs, key=torch.numel).zero_()
    raise OSError("no space for the cache\nand more")


@pytest.mark.parametrize(
    ("lowering", "cause"),
    [(wrong, "differs from the eager"), (broken, "OSError: no space for the cache.")],
)
def test_an_engine_that_disagrees_or_cannot_be_built_is_dropped(lowering, cause, monkeypatch):
    build_with(monkeypatch, lowering)
    with pytest.warns(PPOWarning, match=cause):
        same_run(engine=AUTO)


def test_another_optimizer_is_replayed_unless_the_step_may_go_on_after_it():
    class Plain(PPO):
        def build_optimizer(self, groups):
            return torch.optim.RMSprop(groups)

    class Agent(Plain):
        def minibatch_step(self, indices):
            return super().minibatch_step(indices)

    assert same_run(cls=Plain).engine.name == "compiled"
    assert "only plain Adam" in trained(AUTO, cls=Agent).engine.reason
    with pytest.raises(ConfigError, match=r"run\.engine: .*only plain Adam"):
        trained(FAST, cls=Agent)
