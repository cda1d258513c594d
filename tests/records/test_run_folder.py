import io
import os
from pathlib import Path

import pytest
from PIL import Image
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from ppo import PPO, ConfigError, PPOError
from ppo.records.atomic import write_atomically
from tests.harness import (
    checkpoint,
    column,
    events,
    make_agent,
    read_json,
    results,
    same_weights,
    trained,
)
from tests.toy_envs import Counter


def test_what_a_run_leaves():
    agent = make_agent("eval.every=50 env.markov_length=2 run.dir=my run é")
    score = agent.train()
    run = Path("my run é")
    names = {path.name.split(".out.")[0] for path in run.rglob("*")}
    files = {"config.yaml", "run.json", "results.csv", "events", "last.pt", "best.pt"}
    assert names - {".lock"} == files | {"checkpoints", "previous.pt"}

    rows = results(run)
    assert [(row["iteration"], row["step"]) for row in rows] == [
        (str(i), str(32 * i)) for i in range(5)
    ]
    assert [bool(row["eval_return"]) for row in rows] == [True, False, True, False, True]
    assert [bool(row["loss_policy"]) for row in rows] == [False, True, True, True, True]
    assert {row["train_success"] + row["eval_normalized_score"] for row in rows} == {""}

    facts = read_json(run)
    assert (facts["status"], facts["steps"]) == ("finished", 128)
    assert facts["final"]["mean_return"] == score.mean_return
    assert all(facts[part]["reason"] for part in ("device", "engine", "backend"))

    board = events(run)
    tags = sorted(board.Tags()["scalars"])
    assert tags[:3] == ["Return/eval", "Return/test", "Return/train"]
    assert board.Scalars("Return/test")[0].value == pytest.approx(score.mean_return)
    for tag in (each for each in tags[3:] if "test/" not in each):
        values = [event.value for event in board.Scalars(tag)]
        assert values == pytest.approx(column(run, tag.replace("/", "_")), rel=1e-6)
    assert {
        "train/return",
        "train/length",
        "test/return",
        "update/approx_kl",
        "update/clip_fraction",
        "update/gradient_norm",
        "schedule/entropy_coef",
        "speed/steps_per_second",
    } <= set(board.Tags()["scalars"])
    picture = Image.open(io.BytesIO(board.Images("markov_state")[-1].encoded_image_string))
    assert len(picture.getcolors(10_000)) > 8
    (content,) = board.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert hparams["env.markov_length"].number_value == 2
    assert hparams["network.policy"].string_value == "[16]"


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_training_on_the_saved_config_repeats_the_run(env_id):
    first = trained(f"env.id={env_id} run.seed=5 run.dir=first")
    second = PPO("first/config.yaml")
    second.train()
    assert same_weights(first.policy.state_dict(), second.policy.state_dict())
    assert (second.run_dir / "config.yaml").read_text() == Path("first/config.yaml").read_text()


def test_best_is_the_best_evaluation_and_last_the_end():
    class Declining(Counter):
        def step(self, action):
            self.reward = [1, 5, 3, 2, 0, 9][self.total // 3]
            return super().step(action)

    run = trained("eval.every=32", env=Counter, eval_env=Declining).run_dir
    assert [checkpoint(run, name)["training"]["steps"] for name in ("best", "last")] == [32, 128]
    assert read_json(run)["best"] == {"mean_return": 15, "step": 32}


def test_checkpoints_are_written_along_the_way():
    saved = []

    class Agent(PPO):
        def on_iteration_start(self):
            saved.append(checkpoint(self.run_dir)["training"]["steps"])

    trained("run.checkpoint_every=50", cls=Agent)
    assert saved == [0, 0, 64, 64]


def test_an_existing_run_is_never_overwritten():
    late = make_agent("run.dir=run")
    trained("run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    for attempt in late.train, lambda: make_agent("run.dir=run"):
        with pytest.raises(ConfigError, match=r"run\.dir: run already exists"):
            attempt()
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert len({trained().run_dir for _ in range(3)}) == 3


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(PPOError, match="No space left"):
        write_atomically(Path("file"), b"new")
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("file", b"old")]
