"""The runs that a release stored open whole: they act and resume as they did in that release."""

import importlib
import json
import re
import shutil
import warnings
from pathlib import Path

import pytest
import torch

from ppo import PPO, PPOWarning, load_config, load_policy
from ppo.records.migrations import FORMAT_VERSION
from tests.harness import ROOT, read_json
from tests.released.stored_runs import RESUMES, outcome, play, project_file, resume_copy

SAVED = ROOT / "tests" / "saved_runs"
RUNS = sorted(path.parent for path in SAVED.glob("*/*/config.yaml"))
SUBCLASS = SAVED / "release_0_1_0" / "subclass"
RELATIVE, ABSOLUTE = 5e-4, 2e-5  # what another CPU's rounding may do
ROUNDING = re.compile(r"the (CPU|torch version) was \S+( \S+)? and is now [^,]+, which rounds")

every_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")


def import_project(run, monkeypatch):
    monkeypatch.syspath_prepend(run.parent)
    return importlib.import_module(project_file(run.parent).stem)


def stored_figures(run):
    return json.loads(run.with_suffix(".json").read_text())


def approximately(value):
    """Make each float in nested data equal to those that differ only by rounding."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, RELATIVE, ABSOLUTE) if isinstance(value, float) else value


def test_no_stored_run_is_missing():
    first = [run.name for run in RUNS if run.parent.name == "release_0_1_0"]
    assert first == ["nested_gru", "nested_lstm", "pixels", "subclass"]
    assert SAVED / f"format_{FORMAT_VERSION}" / "subclass" in RUNS
    assert [run.name for run in RUNS if run.parent.name == "games"] == ["self_play", "two_policies"]


@every_run
def test_a_stored_run_acts_as_it_did(run, monkeypatch):
    project = import_project(run, monkeypatch)
    actions = {name: play(project, run, name) for name in ("last", "best")}
    assert actions == approximately(stored_figures(run)["actions"])


@every_run
@pytest.mark.parametrize("how", RESUMES)
def test_a_stored_run_resumes_as_it_did_and_loses_nothing(run, how, monkeypatch):
    import_project(run, monkeypatch)
    with warnings.catch_warnings(record=True, action="always") as caught:
        figures, weights = outcome(resume_copy(run, RESUMES[how], Path("run")))
    (resume,) = read_json("run")["resumes"]
    assert [reason for reason in resume["reasons"] if not ROUNDING.match(reason)] == []
    assert resume["exact"] == (not resume["reasons"])
    ours = [str(warning.message) for warning in caught if issubclass(warning.category, PPOWarning)]
    assert len(ours) == (0 if resume["exact"] else 1), ours

    stored = stored_figures(run)[how]
    assert {name: figures[name] for name in stored} == approximately(stored)
    stored_weights = torch.load(f"{run}_weights.pt", weights_only=True)[how]
    torch.testing.assert_close(weights, stored_weights, rtol=RELATIVE, atol=ABSOLUTE)


@every_run
def test_a_stored_config_has_the_rules_that_its_run_was_trained_with(run, monkeypatch):
    import_project(run, monkeypatch)
    revision = 1 if run.parent.name in ("release_0_1_0", "format_3") else 2
    assert load_config(run / "config.yaml").network.revision == revision


def test_tuples_in_env_kwargs_stay_tuples(monkeypatch):
    import_project(SUBCLASS, monkeypatch)
    written = {"goal": (0.5, -0.5), "gains": {"push": (1.0, 0.5)}}
    assert load_policy(SUBCLASS).config.env.kwargs == written
    agent = PPO.resume(shutil.copytree(SUBCLASS, "run"))
    agent.close()
    assert agent.config.env.kwargs == written
