"""Names and messages must not turn into formulas, markup or terminal codes."""

import csv
import io
import sys

from ppo import PPO
from ppo.__main__ import main
from tests.harness import TINY, events, trained
from tests.toy_envs import Counter


def test_names_reach_the_csv_and_tensorboard_as_text():
    class Agent(PPO):
        def on_iteration_end(self, metrics):
            metrics |= {"=1+1": 1, " @a": 2, "-b": 3, "\x1b[2J\n": 4}

    run = trained(cls=Agent).run_dir
    with open(run / "results.csv", newline="") as file:
        assert {"'=1+1", "' @a", "'-b", "\\x1b[2J "} <= set(next(csv.reader(file)))
    assert "\\x1b[2J\n" in events(run).Tags()["scalars"]


class Shouting(Counter):
    def step(self, action):
        raise RuntimeError("\x1b]0;title\x07[bold]")


def test_text_reaches_the_terminal_as_text(capsys):
    assert main(["train", *TINY, f"env.id={__name__}:Shouting", 'run.dir="[red]\\e[2J"']) == 1
    out, err = capsys.readouterr()
    assert "[red]\\x1b[2J" in out
    assert "RuntimeError: \\x1b]0;title\\x07[bold]" in err
    assert "\x1b" not in out + err


def test_a_terminal_that_knows_only_ascii(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main(["train", *TINY, "run.dir=läufe"]) == 0
    assert b"l\\xe4ufe" in terminal.buffer.getvalue()
