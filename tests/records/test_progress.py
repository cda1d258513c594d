"""The progress that a run prints. tests/test_notebooks.py shows it to a real kernel."""

import sys
import time

import pytest

from ppo.records.sinks.terminal import ProgressDisplay


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_each_piece_has_its_own_speed_and_the_last_rollout_does_not_overshoot(clock, capsys):
    display = ProgressDisplay(1000, enabled=True)
    for header, first, last, seconds in [
        ({"run": "here"}, 0, 200, 20),
        ({}, 200, 600, 10),
        ({}, 600, 1100, 100),
    ]:
        clock[0] += 3600
        display.start(header, first)
        clock[0] += seconds
        display.update(last, {})
        display.stop()
    assert capsys.readouterr().out.splitlines() == [
        "run  here",
        "",
        "200/1,000  10 steps/s  0:01:20 left",
        "600/1,000  40 steps/s  0:00:10 left",
        "1,000/1,000  5 steps/s  0:00:00 left",
    ]


def test_a_bar_ends_at_the_latest_step_however_quickly_that_came(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    display = ProgressDisplay(100, enabled=True)
    display.start({}, 0)
    clock[0] += 0.01
    display.update(128, {})
    assert "100/100" not in capsys.readouterr().out
    display.stop()
    assert "100/100  12,800 steps/s" in capsys.readouterr().out
