import json
from pathlib import Path

import pytest

from ppo import PPO, ConfigError
from ppo.__main__ import main
from tests.costly_envs import Levels
from tests.crashes import BASE, crashed, differences
from tests.harness import column, make_agent, read_json, trained
from tests.toy_envs import Matching

HELD_OUT = (
    "env.id=tests.costly_envs:Levels env.kwargs={level: 1, length: 4} env.info_keys=[level] "
    "eval.env.kwargs.level=50 eval.every=64"
)


def scored(capsys, run, *overrides):
    assert main(["evaluate", str(run), "--json", *overrides]) == 0
    result = json.loads(capsys.readouterr().out)
    return result["info"]["level"], result["mean_length"]


@pytest.mark.parametrize("envs", [{}, {"env": Levels}, {"eval_env": Levels}])
def test_evaluation_lays_its_arguments_over_the_envs(envs, capsys):
    run = trained(HELD_OUT, **envs).run_dir
    assert set(column(run, "info_level")) == {1}
    assert set(column(run, "eval_info_level")) == {50}
    assert scored(capsys, run) == (50, 4)
    assert scored(capsys, run, "eval.env.kwargs.level=60") == (60, 4)
    assert scored(capsys, run, "env.kwargs.length=2") == (50, 2)
    assert scored(capsys, run, "env.kwargs.level=2") == (2, 4)  # the env to play


def test_a_resume_keeps_the_settings_and_new_ones_score_best_again():
    crashed(HELD_OUT)
    PPO.resume("run").train()
    assert differences(Path("run"), trained(BASE, HELD_OUT).run_dir) == []
    PPO.resume("run", ["eval.env.kwargs.level=0", "ppo.total_steps=256"]).train()
    assert read_json("run")["best"]["mean_return"] < 1


def test_evaluation_has_its_own_wrappers():
    limit = "[{id: TimeLimit, kwargs: {max_episode_steps: %d}}]"
    for own, length in ("null", 2), (limit % 3, 3), ("[]", 4):
        agent = make_agent(HELD_OUT, f"env.wrappers={limit % 2} eval.env.wrappers={own}")
        assert agent.evaluate().mean_length == length


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("eval.env.kwargs.levle=2", "eval.env.kwargs"),
        ("eval.env.wrappers=[Nothing]", "eval.env.wrappers"),
        ("eval.source=training", "no env would be built with eval.env.kwargs"),
        (
            "eval.target_return=1 eval.every=0",
            "target_return: needs evaluations .* eval.every is 0",
        ),
    ],
)
def test_mistakes_are_named_before_the_run(overrides, message):
    with pytest.raises(ConfigError, match=message):
        trained(HELD_OUT, overrides)


def test_a_run_ends_at_its_target_and_goes_on_to_a_new_one():
    keys = "ppo.total_steps=4096 ppo.learning_rate=1e-2 eval.every=32 eval.episodes=20"
    agent = trained(keys, "eval.target_return=1 run.dir=run", env=Matching)
    *earlier, last = column("run", "eval_return")
    assert max(earlier) < 1 == last
    assert agent.steps < 4096
    assert read_json("run")["status"] == "finished"
    for target, steps in (1, agent.steps), (2, agent.steps + 32):
        resumed = PPO.resume("run", f"eval.target_return={target}")
        resumed.on_iteration_end = lambda metrics, resumed=resumed: resumed.stop()
        resumed.train()
        assert resumed.steps == steps
