"""An env that exists once trains and is scored, and every copy can have a number."""

import json
import math
import signal
from pathlib import Path

import pytest

from ppo import PPO, ConfigError, PPOWarning
from ppo.evaluate import main as evaluate
from tests.evaluation.scarce_envs import Lamp, lines
from tests.harness import (
    column,
    events,
    make_agent,
    read_json,
    same_weights,
    trained,
    weights,
)

pytestmark = pytest.mark.usefixtures("warm_processes")

ONE_SEAT = "env.id=tests.evaluation.scarce_envs:Seat env.num_envs=1 run.dir=run"
on_both_backends = pytest.mark.parametrize("backend", ["sync", "process"])


@on_both_backends
def test_one_instance_trains_and_is_scored_in_episodes_of_its_own(backend, capsys):
    learning = "ppo.gamma=0 ppo.total_steps=256 ppo.epochs=8 ppo.learning_rate=0.01 eval.every=64"
    agent = make_agent(ONE_SEAT, learning, f"eval.source=training env.backend={backend}")
    assert agent.train().returns == [6, 6]
    assert lines("built") == ["0"]
    assert len(column("run", "eval_return")) == 5

    # Each step is logged under its episode's seed. Five evaluations share two seeds, and the test
    # has two more. A training step in one of their episodes would make it longer.
    seeds = lines("stepped")
    validation, test = seeds[:12], seeds[-12:]
    assert [seeds.count(seed) for seed in dict.fromkeys(validation)] == [30, 30]
    assert [seeds.count(seed) for seed in dict.fromkeys(test)] == [6, 6]
    assert len(seeds) == 256 + 6 * 12

    assert agent.evaluate().returns == [6, 6]  # on a new instance, as the first is closed
    assert evaluate(["run", "--json", "env.backend=sync"]) == 0
    assert json.loads(capsys.readouterr().out) == read_json("run")["final"]


@on_both_backends
def test_without_evaluation_only_training_steps_are_taken(backend, capsys):
    settings = f"eval.source=none eval.every=32 env.backend={backend} run.verbose=true"
    result = make_agent(ONE_SEAT, settings).train()
    assert (lines("built"), len(lines("stepped"))) == (["0"], 128)
    assert result.episodes == 0
    assert math.isnan(result.mean_return)
    assert "Final score: none, as eval.source is none" in capsys.readouterr().out
    facts = read_json("run")
    assert (facts["status"], facts["final"], facts["best"]) == ("finished", None, None)
    assert column("run", "eval_return") == []
    assert evaluate(["run", "--checkpoint", "best", "env.backend=sync"]) == 0


def test_a_hook_can_evaluate_on_the_one_instance():
    class Curious(PPO):
        def on_iteration_end(self, metrics):
            metrics["own_length"] = self.evaluate(1).mean_length

    trained(ONE_SEAT, "eval.source=none", cls=Curious)
    assert (lines("built"), set(column("run", "own_length"))) == (["0"], {6})


def test_the_one_instance_is_filmed_if_it_draws():
    filming = f"{ONE_SEAT} eval.source=training eval.every=128 eval.video=true"
    with pytest.raises(ConfigError, match=r"eval\.video: .*env\.kwargs\.render_mode=rgb_array"):
        trained(filming)
    Path("built").unlink()
    trained(filming, "env.kwargs.render_mode=rgb_array")
    assert lines("built") == ["0"]
    assert len(events("run").Images("eval/video")) == 2


def test_a_resume_on_borrowed_envs_gives_the_weights_of_an_unbroken_run():
    settings = (
        "env.id=tests.evaluation.scarce_envs:Wearing env.num_envs=1 eval.source=training "
        "eval.every=32 ppo.learning_rate=0.01 ppo.entropy_coef=0"
    )

    class Stopping(PPO):
        def on_iteration_end(self, metrics):
            if self.steps == 64 and not Path("stopped").exists():
                Path("stopped").touch()
                signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        trained(settings, "run.dir=run", cls=Stopping)
    resumed = Stopping.resume("run")
    resumed.train()
    assert read_json("run")["resumes"][0]["exact"]
    assert same_weights(weights(resumed.policy), weights(trained(settings, cls=Stopping).policy))


@on_both_backends
def test_training_evaluation_and_video_envs_are_numbered_in_turn(backend):
    numbered = f"env.index_kwarg=seat env.num_envs=3 env.backend={backend} env.workers=1"
    trained(ONE_SEAT, numbered, "eval.every=128 eval.video=true")
    assert lines("built")[:5] == ["0", "1", "2", "3", "4"]
    assert set(lines("built")[5:]) == {"5"}


def test_settings_that_need_envs_of_their_own_are_refused():
    with pytest.raises(ConfigError, match=r"eval\.source: is training, so the evaluation env"):
        make_agent("eval.source=training", eval_env=Lamp)
    with pytest.raises(ConfigError, match=r"eval\.source: is none, so the evaluation env"):
        make_agent("eval.source=none eval.env.id=CartPole-v1")
    with pytest.warns(PPOWarning, match=r"eval\.video has no effect"):
        make_agent("eval.source=none eval.video=true").close()
