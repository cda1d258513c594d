"""A run that was given `eval_env=` is scored on that env ever after, or refused."""

import json
from functools import partial

import pytest
from gymnasium.vector import SyncVectorEnv
from PIL import Image

from ppo import PPO, ConfigError, PPOWarning
from ppo.__main__ import main
from tests.evaluation.paying_envs import HeldOut, Training, held_out
from tests.harness import trained

pytestmark = pytest.mark.usefixtures("warm_processes")

ENVS = "tests.evaluation.paying_envs"
BRIEF = "ppo.total_steps=32"
LONGER = "ppo.total_steps=64"


def score(capsys, run, *arguments):
    assert main(["evaluate", str(run), "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)["mean_return"]


def resumed_score(run, *overrides, **arguments):
    agent = PPO.resume(run, [LONGER, *overrides], **arguments)
    return agent.train().mean_return


class Subclass(PPO):
    def __init__(self, config, env=None, eval_env=None):
        super().__init__(config, env, eval_env)


@pytest.mark.parametrize(("eval_env", "cls"), [(held_out, PPO), (HeldOut, Subclass)])
def test_an_importable_env_is_found_again(eval_env, cls, capsys, monkeypatch):
    run = trained(BRIEF, cls=cls, env=Training, eval_env=eval_env).run_dir
    assert score(capsys, run, "--video", "a.gif") == 30
    assert Image.open("a.gif").convert("L").getpixel((0, 0)) == 10
    monkeypatch.setenv("DISPLAY", ":0")  # these envs open nothing
    assert score(capsys, run, "--render") == 30
    assert resumed_score(run, "eval.video=true") == 30
    assert score(capsys, run) == 30


@pytest.mark.parametrize(
    "build",
    [lambda: lambda: HeldOut(), lambda: partial(HeldOut), lambda: SyncVectorEnv([HeldOut] * 2)],
    ids=["lambda", "partial", "vector env"],
)
def test_any_other_is_refused_until_it_is_passed_again(build, capsys, monkeypatch):
    run = trained(BRIEF, env=Training, eval_env=build()).run_dir
    monkeypatch.setenv("DISPLAY", ":0")
    for options in [], ["--video", "a.gif"], ["--render"]:
        assert main(["evaluate", str(run), *options]) == 2
        assert "cannot be imported. Pass eval_env= again" in capsys.readouterr().err
    with pytest.raises(ConfigError, match=r"eval\.env\.id: .* Pass eval_env= again"):
        PPO.resume(run, [LONGER])
    assert resumed_score(run, eval_env=build()) == 30
    assert main(["evaluate", str(run)]) == 2


def test_overrides_choose_the_env(capsys):
    run = trained(BRIEF, env=Training, eval_env=lambda: HeldOut()).run_dir
    assert score(capsys, run, "eval.env.id=null") == 3
    assert score(capsys, run, f"eval.env.id={ENVS}:HeldOut") == 30
    assert score(capsys, run, f"env.id={ENVS}:Other") == 300
    assert score(capsys, run, f"env.id={ENVS}:Other", f"eval.env.id={ENVS}:HeldOut") == 30
    assert resumed_score(run, "eval.env.id=null") == 3
    assert score(capsys, run) == 3


def test_a_resume_on_another_training_env_keeps_the_evaluation_env():
    run = trained(BRIEF, env=Training, eval_env=HeldOut).run_dir
    with pytest.warns(PPOWarning, match="env 0 gave other rewards"):
        assert resumed_score(run, f"env.id={ENVS}:Other") == 30


def test_evaluation_needs_no_training_env(capsys):
    run = trained(BRIEF, env=lambda: Training(), eval_env=HeldOut).run_dir
    assert score(capsys, run) == 30
    assert resumed_score(run, env=lambda: Training()) == 30


def test_workers_build_the_evaluation_env(capsys):
    run = trained(BRIEF, env=Training, eval_env=held_out).run_dir
    workers = ["env.backend=process", "env.workers=1"]
    assert score(capsys, run, *workers) == 30
    assert resumed_score(run, *workers) == 30
