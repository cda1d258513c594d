import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ppo import PPO, load_config
from ppo.__main__ import main
from ppo.experiments.sweep_file import load_sweep
from tests.harness import ROOT, TINY, read_json
from tests.processes import Hanging, group, wait_for

optuna = pytest.importorskip("optuna")


class Paid(Hanging):
    """Each step pays `Pay`. Some values fail instead, and 7 hangs while there is a file `slow`."""

    def __init__(self, Pay=0):
        super().__init__(reward={-1: np.nan}.get(Pay, Pay))
        if Pay == -2:
            os._exit(9)
        if Pay == 7 and Path("slow").exists():
            Path("hang").touch()


def write_sweep(space, extra=""):
    overrides = dict(override.split("=") for override in TINY) | {
        "env.id": f"{__name__}:Paid",
        "eval.every": 32,
    }
    lines = "".join(f" {key}: {value}\n" for key, value in overrides.items())
    Path("s.yaml").write_text(f"overrides:\n{lines}space:\n {space}\n{extra}")


def study(url="sqlite:///runs/s/sweep.db"):
    return optuna.load_study(study_name="s", storage=url)


def enqueue(*pays):
    """The order of the first trials, which a sampler would otherwise choose."""
    Path("runs/s").mkdir(parents=True)
    created = optuna.create_study(
        study_name="s", storage="sqlite:///runs/s/sweep.db", direction="maximize"
    )
    for pay in pays:
        created.enqueue_trial({"env.kwargs.Pay": pay})


def test_bad_trials_are_pruned_failures_stay_alone_and_the_best_config_trains(capfd):
    write_sweep("env.kwargs.Pay: {low: -2, high: 9}", "workers: 1\ntrials: 9")
    enqueue(5, -1, 6, -2, 9, 4, 5, 0, 8)
    assert main(["sweep", "s.yaml"]) == 0
    out = capfd.readouterr().out
    assert "trial 1: failed with env.kwargs.Pay=-1: reward is NaN" in out
    assert "trial 3: failed: its process ended with exit code 9" in out
    assert "6 finished, 1 pruned, 2 failed. The best is trial 4, with return 27" in out
    assert read_json("runs/s/trial-7")["steps"] < 128
    best = load_config("runs/s/best.yaml")
    assert (best.run.seed, PPO(best).train().mean_return) == (0, 27)
    write_sweep("env.kwargs.Pay: {low: -2, high: 8}")
    assert main(["sweep", "s.yaml"]) == 2
    assert "begun with another space" in capfd.readouterr().err


@pytest.mark.usefixtures("warm_processes")
def test_two_workers_share_a_database_by_its_url_and_keep_to_the_budget():
    space = [
        "ppo.gamma: {low: 0, high: 1}",
        "network.policy: [[4], [4, 4]]",
        "ppo.epochs: {low: 1, high: 3}",
    ]
    write_sweep("\n ".join(space))
    url = "sqlite:///shared.db"
    assert main(["sweep", "s.yaml", "--storage", url, "--trials", "6", "--workers", "2"]) == 0
    trials = [trial for trial in study(url).trials if trial.params]
    assert len(trials) == len({trial.params["ppo.gamma"] for trial in trials}) == 6
    assert load_config("runs/s/best.yaml").network.policy in ([4], [4, 4])


def test_a_stored_sweep_goes_on_with_other_hardware_but_not_with_other_settings(capsys):
    """The study holds the config in sections, and has no trial left to train."""
    enqueue()
    stored = study()
    stored.set_user_attr("config", {"env": {"id": "CartPole-v1"}, "ppo": {"epochs": 3}, "run": {}})
    stored.tell(stored.ask({"ppo.gamma": optuna.distributions.FloatDistribution(0, 1)}), 1.0)
    text = "trials: 1\nspace: {ppo.gamma: {low: 0, high: 1}}\noverrides: {env.id: CartPole-v1, %s}"
    for changes, status in [
        ("ppo.epochs: 4", 2),
        ("ppo.epochs: 3, env.workers: 5, env.tasks.embeddings: e.npy", 0),
        ("ppo.epochs: 3, run.threads: 2", 0),
    ]:
        Path("s.yaml").write_text(text % changes)
        assert main(["sweep", "s.yaml"]) == status
    assert "begun with another config" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.usefixtures("warm_processes")
@pytest.mark.soak
def test_a_killed_sweep_goes_on_and_repeats_the_trial_that_was_cut_off(capfd):
    write_sweep("env.kwargs.Pay: {low: 0, high: 9}", "workers: 1\ntrials: 2")
    enqueue(1, 7)
    Path("slow").touch()
    command = [sys.executable, "-m", "ppo.sweep", "s.yaml"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            wait_for(Path("hanging").exists)
            assert main(["sweep", "s.yaml"]) == 2
        finally:
            process.send_signal(signal.SIGKILL)
        wait_for(lambda: not group(process))
    assert "is in use by a sweep" in capfd.readouterr().err
    for name in "slow", "hang":
        Path(name).unlink()
    assert main(["sweep", "s.yaml"]) == 0
    assert [trial.value for trial in study().trials] == [3, None, 21]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("ppo.gama: [1]", r"s\.yaml:12: space\.ppo\.gama: unknown key\. Did you mean gamma"),
        ("ppo.gamma: {low: 0.5, high: 2}", "must be less than or equal to 1"),
        ("ppo.gamma: {low: 1, high: 0.5}", r"space\.ppo\.gamma\.high: must be above low"),
        ("ppo.gamma: {low: 0, high: 1, log: yes}", "needs a low above 0"),
        ("ppo.gamma: {lo: 0, high: 1}", "Did you mean low"),
        ("ppo.epochs: {low: 1, high: 2.5}", "takes whole numbers"),
        ("ppo.gamma: 0.9", "expected a list of choices"),
        ("ppo.epochs: [1]\ntrails: 3", "Did you mean trials"),
        ("ppo.epochs: [1]\nconfig: gone", r"s\.yaml:13: config: no config file"),
    ],
)
def test_a_bad_file_is_refused_before_any_trial(space, message):
    write_sweep(space)
    with pytest.raises(ValueError, match=message):
        load_sweep(Path("s.yaml"), {})


def test_a_storage_that_cannot_be_opened(capsys):
    write_sweep("ppo.epochs: [1]", "storage: nothing://")
    assert main(["sweep", "s.yaml"]) == 2
    assert "storage: cannot be opened" in capsys.readouterr().err
