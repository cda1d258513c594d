"""Untidy envs give the same run, warning or error in a worker as in the trainer's process."""

import warnings

import pytest

from ppo import PPO, PPOError, PPOWarning
from ppo.__main__ import main
from tests.envs.untidy_envs import FORMS
from tests.harness import column, make_agent, read_json, same_weights, trained, weights

pytestmark = pytest.mark.usefixtures("warm_processes")

ENVS = "env.id=tests.envs.untidy_envs"
IN_A_WORKER = "env.backend=process env.workers=1"
QUICK = "ppo.total_steps=64 eval.source=training"
CONV = "network.policy=[{out_channels: 2, kernel_size: 4, stride: 4}]"


def outcome(*settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        agent = trained(QUICK, *settings)
    said = [str(each.message) for each in caught if each.category is PPOWarning]
    return weights(agent.policy), column(agent.run_dir, "train_return"), said


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        *((f"{ENVS}:Loose env.kwargs.form={form}", None) for form in list(FORMS)[:3]),
        (f"{ENVS}:Scaled env.kwargs.unit=1e-7", None),
        (f"{ENVS}:Settings", None),
        (f"{ENVS}:camera {CONV}", None),
        (f"{ENVS}:camera env.kwargs.minimap=true {CONV}", None),
        (f"{ENVS}:Board ppo.total_steps=640 ppo.rollout_steps=160", "network.image_symbols"),
        (f"{ENVS}:Scaled env.wrappers=[NormalizeObservation]", "ppo.normalize_observations"),
        ("env.id=tests.toy_envs:Counter env.kwargs.box=[-1e10,1e10]", "read as no bound"),
    ],
)
def test_the_run_is_the_same(settings, warning):
    here, there = outcome(settings, "env.backend=sync"), outcome(settings, IN_A_WORKER)
    assert same_weights(here[0], there[0])
    assert here[1:] == there[1:]
    assert [warning in message for message in there[2]] == [True] * (warning is not None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (f"{ENVS}:OldSpaces", "observation_space is from the old gym"),
        (
            "env.id=tests.toy_envs:Counter env.kwargs.reward=null env.action_repeat=2",
            "returned the reward None",
        ),
    ],
)
def test_the_cause_of_an_error_is_named(settings, message):
    with pytest.raises(PPOError, match=message):
        make_agent(QUICK, settings, IN_A_WORKER).train()


def test_a_run_opens_on_other_float_bounds_and_its_best_is_scored_again():
    trained(f"{ENVS}:Scaled eval.every=64 run.dir=run", IN_A_WORKER)
    assert read_json("run")["best"]["mean_return"] > 0
    assert main(["evaluate", "run", "env.kwargs.ceiling=5"]) == 0
    changes = ["env.kwargs.ceiling=5", "env.kwargs.pay=0", "ppo.total_steps=192"]
    with pytest.warns(PPOWarning, match="inexact"):
        PPO.resume("run", changes).train()
    assert read_json("run")["best"]["mean_return"] == 0
