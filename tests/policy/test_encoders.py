"""`network.encoders`: what a module gets, what stays stock, and what is refused."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ppo import (
    PPO,
    ActorCritic,
    ConfigError,
    PPOError,
    PPOWarning,
    SetEncoder,
    load_config,
    load_policy,
)
from ppo.__main__ import main
from ppo.config.defaults.nature_cnn import NATURE_CNN
from tests.crashes import resumes_exactly
from tests.harness import make_agent, needs, trained
from tests.mixed_envs import Errand, Sampler

BOX, CAMERA = spaces.Box(-1, 1, (2,)), spaces.Box(0, 255, (44, 44, 3), np.uint8)
ENEMIES = spaces.Dict(features=spaces.Box(-1, 1, (5, 3)), mask=spaces.MultiBinary(5))
SCENE = spaces.Dict(enemies=ENEMIES, me=BOX)
SET = "{id: 'ppo:SetEncoder', kwargs: {width: 8, heads: 2}}"
CNN = "{id: 'ppo:ResidualCNN', kwargs: {channels: [2], blocks: 1, width: 4, pooling: average}}"


def own(name, kwargs="{}"):
    return f"{{id: '{__name__}:{name}', kwargs: {kwargs}}}"


def encoders(**entries):
    return "network.encoders={" + ", ".join(f"{k}: {v}" for k, v in entries.items()) + "}"


def modules_of(module, kind):
    return [each for each in module.modules() if isinstance(each, kind)]


class Spy(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.space = space

    def forward(self, inputs):
        self.inputs = inputs
        while not isinstance(inputs, torch.Tensor):
            inputs = next(iter(inputs.values())) if isinstance(inputs, dict) else inputs[0]
        return torch.zeros(len(inputs), 1)


class Dense(nn.Module):
    def __init__(self, space, width=4):
        super().__init__()
        self.layer = nn.LazyLinear(width)

    def forward(self, inputs):
        return self.layer(inputs.view(inputs.shape[0], -1).float())


class InPlace(Dense):
    def forward(self, inputs):
        return super().forward(inputs.mul_(0))


class Counting(Dense):
    """Keeps plain Python state that learning changes."""

    updates = 0

    def forward(self, inputs):
        self.updates += self.training
        return super().forward(inputs)


class KeepsFrames(Spy):
    def forward(self, inputs):
        return inputs


class WrongWidth(Spy):
    def forward(self, inputs):
        return inputs @ torch.zeros(7, 7)


class BadEntities(Dense):
    def embed_entities(self, inputs):
        return inputs


class NoModule:
    def __init__(self, space):
        pass


class OwnSet(SetEncoder):
    pass


def test_each_kind_of_part_arrives_as_documented():
    space = spaces.Dict(
        box=spaces.Box(-500, 500, (2,), np.float64),
        image=spaces.Box(0, 100, (2, 2), np.uint8),
        one=spaces.Discrete(3, start=5),
        pair=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 9], start=[1, -1])]),
        text=spaces.Text(3, charset="ab"),
    )
    agent = make_agent(
        encoders(observation=own("Spy")),
        "env.markov_length=2 network.tokens=characters",
        "network.vocabulary=[a, b] network.max_tokens=3",
        env=partial(Sampler, space),
    )
    pair = np.int8([1, 0]), np.array([2, 7])
    image = np.uint8([[0, 25], [50, 100]])
    agent.policy.act(
        {"box": np.array([300.0, -2]), "image": image, "one": 7, "pair": pair, "text": "ba"}
    )

    def stacked(frame):
        return torch.tensor([[frame, frame]])

    (spy,) = modules_of(agent.network, Spy)
    expected = {
        "box": stacked([300.0, -2]),
        "image": stacked([[0, 0.25], [0.5, 1]]),
        "one": stacked(2),
        "pair": (stacked([1.0, 0]), stacked([1, 8])),
        "text": stacked([4, 3, 0]),
    }
    torch.testing.assert_close(spy.inputs, expected)
    assert spy.space == spaces.Dict(
        box=spaces.Box(-500, 500, (2,)),
        image=spaces.Box(0, 1, (2, 2)),
        one=spaces.Discrete(3),
        pair=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 9])]),
        text=spaces.MultiDiscrete([5, 5, 5]),
    )


def test_a_trained_policy_ignores_order_and_padding_while_other_parts_stay_normalised(capsys):
    env = partial(Sampler, SCENE, BOX)
    agent = trained(encoders(enemies=SET), "run.verbose=true", env=env)
    assert "enemies: ppo:SetEncoder (not normalised)" in capsys.readouterr().out
    policy = load_policy(agent.run_dir)
    assert list(policy.part_normalizers) == ["me"]
    assert policy.part_normalizers["me"].count > 100
    features, mask = ENEMIES["features"].sample(), np.int8([1, 1, 0, 1, 0])

    def act(features, mask, policy=policy):
        return policy.act(
            {"me": np.float32([0, 1]), "enemies": {"features": features, "mask": mask}}
        )

    assert (act(features, mask) == act(features, mask, agent.policy)).all()
    moved = (features * mask[:, None])[::-1].copy()
    np.testing.assert_allclose(act(moved, mask[::-1].copy()), act(features, mask), atol=1e-6)
    assert abs(act(-features, mask) - act(features, mask)).max() > 1e-5


def test_an_encoder_that_works_in_place_leaves_the_states_alone():
    network = make_agent(encoders(observation=own("InPlace"))).network
    states = torch.ones(3, 1, 4)
    network(states)
    assert states.all()
    assert network.encoder(states.expand(5, 3, 1, 4)).shape == (5, 3, *network.input_shape)


@pytest.mark.parametrize(
    ("options", "in_policy", "in_critic"),
    [
        ("", 1, 1),
        ("network.shared=true", 1, 0),
        ("network.policy_keys=[me]", 0, 1),
        ("network.value_keys=[me]", 1, 0),
    ],
)
def test_each_trunk_that_reads_a_part_has_its_own_encoder(options, in_policy, in_critic):
    network = make_agent(encoders(enemies=SET), options, env=partial(Sampler, SCENE)).network
    critics = set(network.value_parameters())
    found = [each.norm.weight in critics for each in modules_of(network, SetEncoder)]
    assert found == [False] * in_policy + [True] * in_critic


def test_only_the_users_modules_count_as_own_code():
    class Subclass(ActorCritic):
        pass

    def network(entry):
        return make_agent(encoders(enemies=entry), env=partial(Sampler, SCENE)).network

    stock = make_agent().network
    found = [stock, network(SET), network(own("OwnSet")), Subclass(stock.spec)]
    assert [each.has_own_code for each in found] == [False, False, True, True]


def test_the_arithmetic_counts_every_entity():
    env = partial(Sampler, spaces.Box(-1, 1, (50, 3)))
    agent = make_agent(encoders(observation=SET), "network.shared=true", env=env)
    per_entity = 3 * 8 + 7 * 8 * 8 + 2 * 50 * 8
    assert agent.network.multiply_adds() == 50 * per_entity + 17 * 16


@pytest.mark.parametrize(
    ("space", "options", "policy", "value"),
    [
        (spaces.Dict(a=CAMERA), [], [512], None),
        (spaces.Dict(a=CAMERA, b=CAMERA), [], NATURE_CNN, None),
        (spaces.Dict(a=CAMERA, b=CAMERA), ["network.policy_keys=[a]"], [512], NATURE_CNN),
        (spaces.Dict(a=CAMERA, b=CAMERA), ["network.value_keys=[a]"], NATURE_CNN, [512]),
        (spaces.Dict(a=CAMERA, b=BOX), ["network.policy_keys=[b]"], [64, 64], [512]),
    ],
)
def test_a_large_image_with_an_encoder_keeps_the_defaults_but_the_conv_layers(
    space, options, policy, value
):
    config = load_config(None, [encoders(a=CNN), "run.device=cpu", "env.backend=sync", *options])
    config = PPO(config, env=partial(Sampler, space)).config
    assert (config.network.policy, config.network.value) == (policy, value)
    assert (config.network.activation, config.network.shared) == ("relu", not options)
    assert (config.ppo.epochs, config.ppo.minibatch_size) == (4, 256)


def test_large_numbers_get_a_warning_unless_the_users_module_may_scale_them():
    env = partial(Sampler, spaces.Box(100, 200, (40, 40, 3)))
    make_agent(encoders(observation=own("Dense")), "network.policy=[512]", env=env)
    with pytest.warns(PPOWarning, match="network.encoders is not normalised"):
        make_agent(encoders(observation=CNN), env=env)


@pytest.mark.parametrize(
    ("entries", "options", "key", "message"),
    [
        ({"enemys": SET}, "", "encoders.enemys", "Did you mean '?enemies"),
        ({"zzz": SET}, "", "encoders.zzz", "names are enemies, enemies.features, .*observation"),
        ({"enemies": SET, "observation": SET}, "", "encoders.observation", "already goes to"),
        (
            {"enemies": SET},
            "network.shared=true network.policy_keys=[me]",
            "encoders.enemies",
            "neither the policy nor the critic reads",
        ),
        (
            {"enemies": SET},
            "network.value_keys=[enemies.mask]",
            "encoders.enemies",
            "value_keys leaves out enemies.features",
        ),
        ({"me": own("Dense", "{widht: 3}")}, "", "encoders.me.kwargs", "Did you mean '?width"),
        ({"me": SET}, "", "encoders.me", "SetEncoder needs a Box of"),
        ({"me": "SetEncoder"}, "", "encoders.me.id", "Did you mean '?ppo:SetEncoder"),
        ({"me": own("Missing")}, "", "encoders.me.id", "has no Missing"),
        ({"me": own("BOX")}, "", "encoders.me.id", "must be a class of nn.Module"),
        ({"me": own("NoModule")}, "", "encoders.me.id", "not an nn.Module"),
        ({"me": own("KeepsFrames")}, "", "encoders.me", r"gave float32 \[3, 1, 2\]"),
        ({"me": own("WrongWidth")}, "", "encoders.me", r"failed on float32 \[3, 1, 2\]"),
        ({"me": own("BadEntities")}, "", "encoders.me", r"embed_entities\(\) must return"),
        (
            {"enemies": SET},
            "network.policy=[{out_channels: 2, kernel_size: 1}]",
            "policy",
            "conv layers need an image that has no module",
        ),
    ],
)
def test_an_error_names_its_key(entries, options, key, message):
    with pytest.raises(ConfigError, match=message) as caught:
        make_agent(encoders(**entries), options, env=partial(Sampler, SCENE))
    assert caught.value.key == f"network.{key}"


@pytest.mark.soak  # a pointer's resume, in test_own_heads.py, has memory and stacks too
def test_a_resume_is_exact_with_text_masks_memory_and_stacks():
    entries = {"view.lamps": CNN, "order": own("Dense")}
    options = "network.memory=gru env.markov_length=2 ppo.sequence_length=4"
    resumes_exactly(encoders(**entries), options, env=Errand)


def test_a_resume_restores_an_encoders_python_state():
    resumed, unbroken = resumes_exactly(encoders(observation=own("Counting")))
    counts = [[m.updates for m in modules_of(a.network, Counting)] for a in (resumed, unbroken)]
    assert counts == [[12, 12], [12, 12]]  # 6 iterations of 2 minibatches


def test_the_engines_notice_a_change_in_an_encoder():
    with pytest.raises(PPOError, match=r"changes Counting\.updates"):
        trained(encoders(observation=own("Counting")), "run.engine=fused")


@pytest.mark.parametrize(
    "kind", ["pt2", pytest.param("onnx", marks=[needs("onnxruntime"), pytest.mark.soak])]
)
def test_a_run_in_bfloat16_is_exported(kind):
    space = spaces.Dict(enemies=ENEMIES, view=spaces.Box(0, 255, (6, 6), np.uint8), n=BOX)
    run = trained(
        encoders(enemies=SET, view=CNN, n=own("Dense")),
        "run.precision=bfloat16 env.markov_length=2 ppo.total_steps=32",
        env=partial(Sampler, space, BOX),
    ).run_dir
    assert main(["export", str(run), "-o", f"policy.{kind}"]) == 0
