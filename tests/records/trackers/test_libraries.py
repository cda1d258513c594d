"""The real W&B, offline, and the real MLflow, on a local store."""

import json
import os
import random
import struct
from pathlib import Path

import pytest

from ppo import PPO, LogStart, Moment
from ppo.records.trackers.mlflow_sink import MlflowSink
from tests.harness import column, make_agent, needs, read_json, tiny_config, trained

KEY = "f" * 40
WATCHED = "eval.every=64 eval.video=true eval.video_steps=2 run.dir=all/seed-1"


class Chatty(PPO):
    def on_iteration_end(self, metrics):
        metrics["odd [name]/../x"] = 1
        self.run_log.text("note", "<b>plain</b>")
        self.run_log.histogram("spread", [1, 2, 3])


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_API_KEY": KEY}
    settings |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    settings |= {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/m.db",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def wandb():
    library = pytest.importorskip("wandb")
    yield library
    library.teardown()


def wandb_records(path):
    """Read an offline run's file, which is a log in LevelDB's format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pending, records = path.read_bytes(), 7, b"", []
    while position + 7 <= len(content):
        if (room := -position % 32768) in range(1, 7):
            position += room
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole record, or the last piece of one
            records.append(Record.FromString(pending))
            pending = b""
    return records


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def history(records):
    return [as_dict(record.history.item) for record in records if record.HasField("history")]


def test_wandb_gets_the_whole_run_and_a_resume_goes_on_with_it(wandb):
    run = trained("run.loggers=[{id: wandb, kwargs: {project: mine}}]", WATCHED, cls=Chatty).run_dir
    final = read_json(run)["final"]["mean_return"]
    (path,) = run.glob("wandb/offline-*/*.wandb")
    records = wandb_records(path)
    rows = history(records)
    begun = next(record.run for record in records if record.HasField("run"))
    assert (begun.project, begun.run_group, begun.display_name) == ("mine", "all", "all/seed-1")
    configs = [as_dict(record.config.update) for record in records]
    assert [config["ppo"]["total_steps"] for config in configs if "ppo" in config] == [128]
    assert [(row["_step"], row["global_step"]) for row in rows] == [
        (n, n) for n in range(0, 129, 32)
    ]
    assert [row["loss/total"] for row in rows[1:]] == pytest.approx(column(run, "loss_total"))
    assert rows[-1]["test/return"] == final
    kinds = {rows[-1][f"{tag}._type"] for tag in ("eval/video", "markov_state", "note", "spread")}
    assert kinds == {"video-file", "image-file", "html-file", "histogram"}
    summaries = [as_dict(record.summary.update) for record in records]
    assert [each["final"]["mean_return"] for each in summaries if "final" in each] == [final]

    PPO.resume(run, "ppo.total_steps=160").train()
    assert {file.name for file in run.glob("wandb/offline-*/*.wandb")} == {path.name}
    assert not any(KEY.encode() in file.read_bytes() for file in run.rglob("*") if file.is_file())


def test_a_script_that_asks_wandb_to_sync_tensorboard_gets_the_curves(wandb):
    with wandb.init(sync_tensorboard=True) as own:
        run = trained().run_dir
        own.log({"afterwards": 1})
    *rows, last = history(wandb_records(next(Path("wandb").glob("offline-*/*.wandb"))))
    losses = {row["global_step"]: row["loss/total"] for row in rows if "loss/total" in row}
    assert losses == pytest.approx(
        dict(zip([32, 64, 96, 128], column(run, "loss_total"), strict=True))
    )
    assert last["afterwards"] == 1


@needs("mlflow")
def test_mlflow_gets_the_whole_run_and_a_resume_goes_on_with_it():
    import mlflow

    run = trained("run.loggers=MLflow", WATCHED, cls=Chatty).run_dir
    PPO.resume(run, "ppo.total_steps=160").train()
    client = mlflow.MlflowClient()
    (remote,) = client.search_runs([client.get_experiment_by_name("ppo").experiment_id])
    tags, key = remote.data.tags, remote.info.run_id
    assert (remote.info.status, remote.info.run_name, tags["group"]) == (
        "FINISHED",
        "all/seed-1",
        "all",
    )
    assert (remote.data.params["ppo.total_steps"], tags["now.ppo.total_steps"]) == ("128", "160")
    losses = sorted(
        (point.step, point.value) for point in client.get_metric_history(key, "loss/total")
    )
    assert [step for step, _ in losses] == [32, 64, 96, 128, 160]
    assert [loss for _, loss in losses] == pytest.approx(column(run, "loss_total"))
    assert remote.data.metrics["test/return"] == read_json(run)["final"]["mean_return"]
    assert remote.data.metrics["odd _name_/_/x"] == 1
    names = {each.path for each in client.list_artifacts(key)}
    assert names == {"config.yaml", "run.json", "eval", "markov_state", "note"}
    assert client.list_artifacts(key, "eval/video")[-1].path == "eval/video/000000000160.gif"

    # A checkpoint sends the metrics that wait for a batch, which a kill would lose.
    start = LogStart(run, tiny_config(), 0, 0, {}, "other")
    sink = MlflowSink(start, mlflow.get_tracking_uri(), key)
    for step in 1, 2:
        sink.scalars({"late": 0.0}, Moment(step, step, 0.0))
    sink.sync()
    assert len(client.get_metric_history(key, "late")) == 2

    # A run that the script has begun is used, and left open. No global random number is drawn.
    with mlflow.start_run() as own:
        make_agent("run.loggers=mlflow").train()
        after_logging = random.getstate()
        found = client.get_run(own.info.run_id)
    assert (found.info.status, "loss/total" in found.data.metrics) == ("RUNNING", True)
    trained()
    assert random.getstate() == after_logging
