import importlib.util
import json
import logging
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from ppo import PPO, ActorCritic, load_policy
from ppo.__main__ import main
from ppo.exporting.formats import to_pt2
from ppo.exporting.standalone import StandalonePolicy
from tests.harness import ROOT, make_agent, needs, python, trained
from tests.mixed_envs import Masked, Sampler
from tests.random_spaces import leaves

CLASSIC = "gymnasium.envs.classic_control"
CONV = "network.policy=[{out_channels: 4, kernel_size: 4, stride: 2}, 8]"
BRIEF = "ppo.learning_rate=0.03 eval.max_episode_steps=300"
WORDS = "network.vocabulary=[take, the, lit, left, one, ',', not, wait] network.max_tokens=10"


def played(policy, env, seed):
    (observation, info), over, actions = env.reset(seed=seed), False, []
    policy.reset()
    while not over:
        action = policy.act(observation, info.get("action_mask"))
        actions.append([n for part, _ in leaves(action, env.action_space) for n in np.ravel(part)])
        observation, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated or len(actions) == 50
    return actions


@needs("onnxruntime")
@pytest.mark.filterwarnings("ignore:.*were cut off")
@pytest.mark.parametrize(
    ("env", "options"),
    [
        pytest.param(f"{CLASSIC}:CartPoleEnv", "", marks=pytest.mark.soak),
        (f"{CLASSIC}:PendulumEnv", "env.markov_length=3 ppo.distribution=squashed"),
        (
            "tests.toy_envs:Spot",
            f"{CONV} env.grayscale=true env.resize=[12,14] env.markov_length=2",
        ),
        (
            "tests.mixed_envs:Errand",
            f"{WORDS} network.memory=lstm network.policy_keys=[order, view.lamps]",
        ),
    ],
    ids=["discrete", "continuous", "image", "masked recurrent"],
)
def test_onnxruntime_plays_the_policys_episodes_without_torch_or_ppo(env, options, capsys):
    run = trained(f"env.id={env}", BRIEF, options).run_dir
    assert main(["export", str(run), "--format", "onnx", "-o", "policy.onnx"]) == 0
    assert "It acts as load_policy does" in capsys.readouterr().out
    assert str(ROOT).encode() not in Path("policy.onnx").read_bytes()
    assert pytest.importorskip("onnx").load("policy.onnx").opset_import[0].version == 20
    done = python(ROOT / "tests/exporting/player.py", "policy.onnx", env)
    assert done.returncode == 0, done.stderr
    policy = load_policy(run)
    for seed, actions in enumerate(json.loads(done.stdout)):
        np.testing.assert_allclose(
            actions, played(policy, load_env_creator(env)(), seed), atol=1e-4
        )


EVERY_OBSERVATION = spaces.Dict(
    wide=spaces.Box(999, 1001, (2,), np.float64),
    small=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])]),
    large=spaces.MultiDiscrete([2000, 3]),
    board=spaces.MultiDiscrete([[2, 3], [3, 3]]),
    grid=spaces.Box(0, 2, (3, 3, 2), np.uint8),
    text=spaces.Text(4, charset="ab "),
)
EVERY_ACTION = spaces.Tuple(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3, 4], [5, 1, 2]], start=[[1, 1, 1], [-9, 0, 0]]),
        spaces.MultiBinary(2),
        spaces.Box(50, 60, (2, 1), np.float64),
        spaces.Box(-3, 3, (), np.int16),
    ]
)


@pytest.fixture(scope="module")
def run_with_every_space(tmp_path_factory):
    options = "env.markov_length=2 network.memory=gru ppo.distribution=beta network.image_symbols=3"
    text = "network.tokens=characters network.vocabulary=[a, b, ' '] network.max_tokens=5"
    folder = f"run.dir={tmp_path_factory.mktemp('export') / 'run'}"
    env = partial(Sampler, EVERY_OBSERVATION, EVERY_ACTION)
    return trained(BRIEF, options, text, folder, env=env).run_dir


@pytest.mark.parametrize(
    "kind",
    [pytest.param("onnx", marks=needs("onnxruntime")), pytest.param("pt2", marks=pytest.mark.soak)],
)
def test_every_kind_of_space_passes_the_commands_own_check(kind, run_with_every_space, capsys):
    assert main(["export", str(run_with_every_space), "-o", f"policy.{kind}"]) == 0
    out = capsys.readouterr().out
    for line in (
        "observation.wide: float64 [batch, 2]",
        "action.1: int64 [batch, 2, 3]",
        "action.4: int16 [batch]",
    ):
        assert line in out


def test_a_pt2_file_takes_any_batch_and_keeps_to_the_mask_in_the_observation():
    run = trained(env=lambda: Masked("observation", 3000)).run_dir
    assert main(["export", str(run), "-o", "policy.pt2"]) == 0
    module = torch.export.load("policy.pt2").module()
    for count in 1, 300:
        legal = torch.randint(3000, (count,))
        (actions,) = module(torch.zeros(count, 1), torch.eye(3000, dtype=torch.int8)[legal])
        assert actions.equal(legal - 1)


def test_exporting_leaves_the_programs_logging_as_it_was(request):
    request.addfinalizer(partial(logging.disable, logging.NOTSET))
    logging.disable(logging.INFO)
    to_pt2(StandalonePolicy(make_agent("network.policy=[]").policy))
    assert logging.root.manager.disable == logging.INFO


class Branching(ActorCritic):
    def forward(self, states):
        return super().forward(states if states.sum() > 0 else -states)


class BranchingPPO(PPO):
    network_class = Branching


def test_a_custom_network_is_exported_or_refused_with_the_cause(capsys):
    run = trained(
        f"python_path=[{ROOT / 'examples'}] agent=auxiliary_loss:AuxiliaryPPO network.memory=gru"
    ).run_dir
    assert main(["export", str(run), "-o", "good.pt2"]) == 0
    assert main(["export", str(trained(cls=BranchingPPO).run_dir), "-o", "bad.pt2"]) == 1
    assert "must not branch" in capsys.readouterr().err
    assert not Path("bad.pt2").exists()


def test_a_file_that_acts_differently_is_not_written(monkeypatch, capsys):
    run, forward = trained("env.id=Pendulum-v1").run_dir, StandalonePolicy.forward
    monkeypatch.setattr(StandalonePolicy, "forward", lambda *args: (forward(*args)[0] + 0.01,))
    assert main(["export", str(run), "-o", "policy.pt2"]) == 1
    assert "acts differently from load_policy" in capsys.readouterr().err
    assert not Path("policy.pt2").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export gone -o p.pt2", "there is no run folder gone"),
        ("export . -o p.pt2", "has no last checkpoint"),
        ("export . -o p.bin", "give --format"),
        ("export . -o p.onnx --format pt2", "ends in .onnx"),
        ("export . -o gone/p.pt2", "there is no folder gone"),
        ("export . -o p.onnx", "needs the onnx extra"),
        ("report . -o p.png", "needs the plot extra"),
        ("sweep s.yaml", "needs the sweep extra"),
    ],
)
def test_bad_input_and_missing_extras(arguments, message, monkeypatch, capsys):
    Path("s.yaml").write_text("config: cartpole\nspace: {ppo.epochs: [1]}")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
