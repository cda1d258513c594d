import math
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ppo import PPO, ConfigError, NonFiniteError, PPOWarning, load_policy
from ppo.__main__ import main
from ppo.pretraining.batches import NO_STEP, hold_out, shuffled_sequences
from ppo.pretraining.cloning import Cloning
from ppo.pretraining.demonstrations import load_demonstrations
from tests.harness import column, events, make_agent, read_json, same_weights, trained, weights
from tests.mixed_envs import Cue, Errand, Masked, Sampler
from tests.pretraining.teachers import aim, demonstrate, name_the_cue, run_the_errand
from tests.toy_envs import Aiming, Counter, Delayed

CLONE = "pretrain.data=demos.npz pretrain.learning_rate=0.02 pretrain.epochs=30"
ALONE = f"{CLONE} ppo.total_steps=0 eval.episodes=20"
AIMING = "env.id=tests.toy_envs:Aiming"


@pytest.fixture
def aiming():
    np.savez("demos.npz", **(steps := demonstrate(Aiming(), aim, 300)))
    return steps


@pytest.mark.parametrize("distribution", ["gaussian", "squashed", "beta"])
def test_box_actions_are_cloned_and_keep_a_std_to_explore_with(aiming, distribution):
    agent = make_agent(AIMING, ALONE, f"ppo.distribution={distribution} pretrain.epochs=60")
    assert agent.train().mean_return > -0.5  # the middle of the range would score -2
    assert agent.steps == 0
    std = load_policy(agent.run_dir).distribution([1000.0]).std.item()
    assert 0.18 < std < 0.3


@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.MultiDiscrete([[3, 2]], start=[[-1, 5]]), [[[-1, 6]], [[1, 5]]]),
        (spaces.MultiBinary(2), [[0, 1], [1, 1]]),
        (spaces.Box(0, 10, (1,), np.int64), [[2], [9]]),
    ],
)
def test_other_actions_are_cloned(space, answers):
    np.savez("demos.npz", observations=[0, 1] * 40, actions=answers * 40)
    agent = trained(ALONE, "pretrain.epochs=80", env=lambda: Sampler(spaces.Discrete(2), space))
    assert agent.policy.act([0, 1]).tolist() == answers


def test_text_nested_spaces_and_memory_are_cloned_together():
    np.savez("demos.npz", **demonstrate(Errand(), run_the_errand, 100))
    # The pictures do not show which two actions are legal, so the teacher's are the mask's.
    options = "network.memory=gru ppo.sequence_length=4 network.policy=[32] pretrain.epochs=40"
    agent = make_agent(
        "env.id=tests.mixed_envs:Errand", ALONE, options, "pretrain.learning_rate=5e-3"
    )
    assert agent.train().mean_return == 1


def test_memory_is_carried_from_one_minibatch_to_the_next():
    steps = demonstrate(Cue(length=7), name_the_cue, 3)
    np.savez("demos.npz", **steps)
    options = (
        "network.memory=lstm ppo.sequence_length=2 pretrain.minibatch_size=4 pretrain.held_out=0"
    )
    policy = make_agent(CLONE, options, env=lambda: Cue(length=7)).policy
    policy.network.action_head.logits.weight.data *= 100
    played = []
    for observation, action, ended in zip(
        steps["observations"], steps["actions"], steps["terminated"], strict=True
    ):
        played.append(-math.log(policy.probabilities(observation)[action]))
        policy.act(observation)
        if ended:
            policy.reset()
    cloning = Cloning(policy, load_demonstrations(policy))
    cloning._held_out = cloning._learned
    assert cloning.held_out_loss() == pytest.approx(np.mean(played), rel=1e-5)


@pytest.mark.parametrize(("padding", "first"), [("first", [5, 5, 5]), ("zeros", [0, 0, 5])])
def test_stacks_do_not_reach_into_the_episode_before(padding, first):
    np.savez("demos.npz", obs=[1, 2, 5, 6, 7, 8], acts=[0] * 6, dones=[0, 1, 0, 0, 0, 1])
    options = f"env.markov_length=3 env.markov_padding={padding} ppo.normalize_observations=false"
    policy = make_agent(CLONE, options, env=Counter).policy
    states = load_demonstrations(policy).states(torch.tensor([2, 5]), policy)
    assert states[..., 0].tolist() == [first, [6, 7, 8]]


def test_a_stack_lets_a_clone_see_the_past_and_needs_the_episodes_ends():
    steps = demonstrate(Delayed(), name_the_cue)
    np.savez("demos.npz", **steps)
    assert make_agent(ALONE, "env.markov_length=2", env=Delayed).train().mean_return == 1
    np.savez("demos.npz", observations=steps["observations"], actions=steps["actions"])
    with pytest.warns(PPOWarning, match="read as one episode"):
        make_agent(ALONE, "env.markov_length=2", env=Delayed).close()


@pytest.mark.parametrize("source", ["info", "observation"])
def test_recorded_episodes_hold_the_masks_and_cloning_applies_them(source, capsys):
    env = f"env.id=tests.mixed_envs:Masked env.kwargs.source={source}"
    run = trained(env).run_dir
    assert main(["evaluate", str(run), "--episodes", "5", "--record", "demos.npz"]) == 0
    assert "15 steps in 5 episodes" in capsys.readouterr().out
    steps = dict(np.load("demos.npz"))
    assert steps["terminated"].tolist() == [False, False, True] * 5
    masks, chosen = steps["action_masks"], steps["actions"] + 1
    assert masks.sum(1).tolist() == [2] * 15
    assert steps["rewards"].tolist() == [
        c == np.flatnonzero(m)[-1] for c, m in zip(chosen, masks, strict=True)
    ]
    # An untrained policy chooses evenly between the two legal actions of six.
    clone = trained(env, ALONE, "pretrain.epochs=1")
    assert read_json(clone.run_dir)["pretrain"]["loss"] == pytest.approx(math.log(2), abs=0.02)
    steps["actions"][4] = np.flatnonzero(~masks[4])[0] - 1
    np.savez("demos.npz", **steps)
    with pytest.raises(ConfigError, match=r"actions, row 4, holds -?., which its mask forbids"):
        make_agent(CLONE, env=lambda: Masked(source))


def test_a_recording_copies_a_reused_array_and_ends_an_episode_that_is_cut_off():
    run = trained("env.id=tests.toy_envs:Counter env.kwargs.in_place=true").run_dir
    words = ["--episodes=3", "eval.max_episode_steps=2", "--record=demos.npz"]
    assert main(["evaluate", str(run), *words]) == 0
    steps = np.load("demos.npz")
    assert steps["observations"].tolist() == [[0], [1]] * 3
    assert steps["truncated"].tolist() == [False, True] * 3


def test_the_losses_and_the_clones_score_are_logged(aiming, capsys):
    run = trained(AIMING, CLONE, "run.verbose=true").run_dir
    facts, held_out = read_json(run)["pretrain"], events(run).Scalars("pretrain/held_out_loss")
    assert [point.step for point in held_out] == list(range(1, 31))
    assert held_out[0].value > held_out[-1].value == pytest.approx(facts["held_out_loss"])
    assert column(run, "eval_return") == [pytest.approx(facts["mean_return"])]
    assert f"before any update: {facts['mean_return']:.6g}" in capsys.readouterr().out


def test_the_normalizer_is_fitted_to_the_demonstrations_and_then_frozen(aiming):
    normalizer = trained(AIMING, CLONE).policy.normalizer
    assert normalizer.mean.item() == pytest.approx(
        aiming["observations"].mean(dtype=float), abs=1e-9
    )
    assert normalizer.variance.item() == pytest.approx(aiming["observations"].var(dtype=float))
    thawed = trained(AIMING, CLONE, "handover.freeze_normalizer=false").policy.normalizer
    assert (normalizer.count, thawed.count) == (300, 300 + 128)


def test_a_critics_part_may_be_missing_and_a_constant_feature_keeps_its_units():
    box = spaces.Box(-1, 1, (2,))
    np.savez("demos.npz", **{"observations/actor": [[0.5, -1], [0.5, 1]], "actions": [0, 1]})
    parts = trained(
        CLONE, env=lambda: Sampler(spaces.Dict(actor=box, critic=box))
    ).policy.part_normalizers
    assert (parts["actor"].count, parts["critic"].count) == (2, 128)
    assert parts["actor"](torch.tensor([1.5, 0])).tolist() == pytest.approx([1, 0])


def test_a_run_killed_while_cloning_begins_again_and_a_later_one_needs_no_file(aiming, monkeypatch):
    whole = trained(AIMING, CLONE)
    with monkeypatch.context() as patch:
        patch.setattr(Cloning, "held_out_loss", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            trained(AIMING, CLONE, "run.dir=run")
    assert not Path("run/checkpoints/last.pt").exists()
    agent = PPO.resume("run")
    agent.train(steps=32)
    agent.close()
    Path("demos.npz").unlink()
    agent = PPO.resume("run")
    agent.train()
    assert same_weights(weights(agent.policy), weights(whole.policy))
    assert read_json("run")["pretrain"] == read_json(whole.run_dir)["pretrain"]


def test_a_clone_alone_can_be_resumed_with_a_budget(aiming):
    run = trained(AIMING, ALONE).run_dir
    PPO.resume(run, "ppo.total_steps=352").train()
    assert [rate > 0 for rate in column(run, "schedule_learning_rate")] == [False] + [True] * 10
    assert len(events(run).Scalars("pretrain/loss")) == 30


def test_cloning_that_diverges_stops_the_run(aiming):
    with pytest.raises(NonFiniteError, match=r"Lower pretrain.learning_rate"):
        trained(AIMING, CLONE, "pretrain.learning_rate=1e30")


def test_cloning_runs_on_the_gpu(aiming, gpu):
    options = "run.device=cuda network.memory=gru ppo.sequence_length=4 pretrain.epochs=2"
    run = trained(
        AIMING, CLONE, options, "run.engine=eager env.markov_length=2 env.markov_padding=mean"
    ).run_dir
    first, second = events(run).Scalars("pretrain/loss")
    assert second.value < first.value


def test_every_step_is_learned_or_held_out_once():
    generator = np.random.default_rng(0)
    for lengths in [50], [3, 40, 1], [7] * 20:
        ends = np.cumsum(lengths).tolist()
        episodes = list(map(range, [0, *ends], ends))
        learned, held = hold_out(episodes, 0.1, generator)
        assert sum(map(len, held)) == sum(lengths) // 10
        table = torch.cat(shuffled_sequences(learned, 16, 4, generator), 1)
        steps = table[table != NO_STEP].tolist() + [step for span in held for step in span]
        assert sorted(steps) == list(range(ends[-1]))
