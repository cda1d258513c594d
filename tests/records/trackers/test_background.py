"""A user's own tracker, and trackers that fail or hang."""

import threading
from typing import ClassVar

import pytest

from ppo import PPO, ConfigError, PPOWarning, Sink, load_config
from tests.harness import column, make_agent, read_json, same_weights, trained, weights


class Notebook(Sink):
    opened: ClassVar[list] = []

    def __init__(self, start, label=""):
        self.start, self.label, self.rows, self.tags, self.results = start, label, [], set(), []
        self.is_closed = False
        self.opened.append(self)

    def scalars(self, metrics, moment):
        self.rows.append((moment.step, metrics))

    def picture(self, tag, picture, step):
        self.tags.add(tag)

    def result(self, facts):
        self.results.append(facts)

    def close(self):
        self.is_closed = True


class Remembering(Notebook):
    def sync(self):
        return {"page": 7}


class Down(Notebook):
    def scalars(self, metrics, moment):
        raise ConnectionError("https://me:hunter2@tracker.example refused")


class Bare(Sink):
    def scalars(self, metrics, moment):
        Bare.step = moment.step


class NeverUp(Notebook):
    def __init__(self, start):
        raise SystemExit("log in first")


class Hung(Remembering):
    released = threading.Event()

    def scalars(self, metrics, moment):
        self.released.wait()


def logging_to(kind):
    return f"run.loggers=[{__name__}:{kind.__name__}]"


def test_a_class_of_ones_own_gets_everything():
    agent = trained(
        f'run.loggers=[{{id: "{__name__}:Notebook", kwargs: {{label: x}}}}] run.dir=all/seed-3'
    )
    sink = Notebook.opened[-1]
    assert (sink.label, sink.start.config, sink.is_closed) == ("x", agent.config, True)
    assert (sink.start.name, sink.start.group) == ("all/seed-3", "all")
    losses = [(step, row["loss/total"]) for step, row in sink.rows if "loss/total" in row]
    assert [step for step, _ in losses] == [32, 64, 96, 128]
    assert [loss for _, loss in losses] == pytest.approx(column(agent.run_dir, "loss_total"))
    assert sink.tags == {"markov_state"}
    assert sink.results == [read_json(agent.run_dir)]
    assert sink.rows[-1][1]["test/return"] == sink.results[0]["final"]["mean_return"]


def test_only_scalars_is_required_and_names_may_be_joined_by_commas():
    trained(f"run.loggers={__name__}:Bare,{__name__}:Notebook")
    assert Bare.step == Notebook.opened[-1].rows[-1][0] == 128


def test_a_resume_has_the_same_id_and_what_sync_returned(monkeypatch):
    monkeypatch.setattr("ppo.records.trackers.background._SYNC_PATIENCE", 60)
    run = trained(logging_to(Remembering)).run_dir
    PPO.resume(run, "ppo.total_steps=160").train()
    first, second = (sink.start for sink in Notebook.opened[-2:])
    assert (first.run_id, first.saved, second.saved) == (second.run_id, {}, {"page": 7})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Down, "failed in scalars: ConnectionError: https://tracker.example refused"),
        (NeverUp, "could not start: SystemExit: log in first"),
        (Hung, r"Hung .* 0.3 s .*\(run.logger_timeout\)"),
    ],
)
def test_a_tracker_that_is_down_warns_once_and_changes_nothing(kind, message):
    timeout = "run.logger_timeout=0.3" if kind is Hung else ""
    with pytest.warns(PPOWarning, match=message) as warnings:
        agent = trained(logging_to(kind), timeout, "run.checkpoint_every=32")
    Hung.released.set()
    Hung.released.clear()
    assert len(warnings) == 1
    assert read_json(agent.run_dir)["status"] == "finished"
    assert same_weights(weights(agent.policy), weights(trained().policy))


def test_a_failed_run_is_reported_as_that():
    with pytest.raises(Exception, match="crashed"):
        trained(logging_to(Notebook), "env.id=tests.toy_envs:Faulty env.kwargs.fault=raise")
    assert [facts["status"] for facts in Notebook.opened[-1].results] == ["failed"]


@pytest.mark.parametrize(
    ("logger", "message"),
    [
        ("wand", "Did you mean wandb?"),
        ("pathlib:Path", "must be a ppo.Sink class"),
        (
            f'{{id: "{__name__}:Notebook", kwargs: {{lable: x}}}}',
            "unexpected keyword argument 'lable'",
        ),
    ],
)
def test_a_bad_logger_is_refused_before_the_run(logger, message):
    with pytest.raises(ConfigError, match=f"run.loggers.0.*{message}"):
        make_agent(f"run.loggers=[{logger}]")


@pytest.mark.parametrize(
    "kwargs",
    [
        {"settings": {"api_key": "hunter2"}},
        {"tracking_uri": "postgresql://me:hunter2@host"},
        {"url": "https://hunter2@host"},
        {"headers": [{"Authorization": "hunter2"}]},
    ],
)
def test_a_secret_is_kept_out_of_the_config(kwargs):
    with pytest.raises(ConfigError, match="holds a secret") as raised:
        load_config({"run.loggers": [{"id": "wandb", "kwargs": kwargs}]})
    assert "hunter2" not in str(raised.value)
