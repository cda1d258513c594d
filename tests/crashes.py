"""Runs that die in mid-training, and comparing a resumed run with an unbroken one."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from ppo import PPO
from ppo.records.logbook import Logbook
from tests.harness import make_agent, trained

BASE = "ppo.total_steps=192 eval.every=64 run.checkpoint_every=64 eval.max_episode_steps=2000"


def outcome(run: Path) -> dict:
    """All that a run leaves, but for its timings. Events are read raw, so no reader hides one."""
    with open(run / "results.csv", newline="") as file:
        rows = [
            {name: cell for name, cell in row.items() if not name.startswith(("time", "speed_"))}
            for row in csv.DictReader(file)
        ]
    events = [
        (value.tag, event.step, 0 if value.tag.startswith("speed/") else value.simple_value)
        for path in sorted(run.glob("events.*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if not value.tag.startswith(("_hparams", "custom_scalars"))
    ]
    facts = json.loads((run / "run.json").read_text())
    found = {"rows": rows, "events": events, "score": facts["final"], "best": facts["best"]}
    for name in "last", "best":
        weights = torch.load(run / "checkpoints" / f"{name}.pt", weights_only=True)["policy"]
        found[f"{name} weights"] = {key: each.numpy().tobytes() for key, each in weights.items()}
    return found | {"inexact": [each for each in facts.get("resumes", []) if not each["exact"]]}


def differences(run: Path, unbroken: Path) -> list[str]:
    ours, theirs = outcome(run), outcome(unbroken)
    return [name for name in theirs if ours[name] != theirs[name]]


class Crash(BaseException):
    pass


def crashed(*overrides, at=96, **arguments):
    """A run as `kill -9` leaves it just after step `at`: past a checkpoint, with nothing saved."""
    agent, log = make_agent(BASE, *overrides, "run.dir=dying", **arguments), Logbook.log

    def log_and_die(self, metrics, step, iteration):
        log(self, metrics, step, iteration)
        if step >= at:
            shutil.copytree("dying", "run")
            raise Crash

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Logbook, "log", log_and_die)
        with pytest.raises(Crash):
            agent.train()
    shutil.rmtree("dying")


def resumes_exactly(*overrides, cls=PPO, **envs):
    crashed(*overrides, cls=cls, **envs)
    torch.manual_seed(123)
    agent = cls.resume("run", **envs)
    assert (agent.steps, agent.iteration) == (64, 2)
    agent.train()
    unbroken = trained(BASE, *overrides, cls=cls, **envs)
    assert differences(Path("run"), unbroken.run_dir) == []
    return agent, unbroken
