"""Real processes, killed and signalled."""

import functools
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ppo import PPO, ConfigError, load_config
from tests.crashes import differences
from tests.harness import ROOT, TINY, checkpoint, read_json
from tests.processes import become_job, die_at, group, wait_for
from tests.soak import finish, launch, soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SHORT = " ".join([*TINY, "run.verbose=false eval.every=64 run.checkpoint_every=64"])


@pytest.mark.soak  # another test kills a run before each of its file operations
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1 network.memory=gru"])
def test_kills_at_random_moments_and_in_saves_lose_nothing(env, tmp_path):
    settings = f"{SHORT} env.id={env} ppo.total_steps=1500 eval.every=500"
    generator, kills = random.Random(0), []
    for attempt in range(9):  # on a busy machine, a run may end before its kill
        kills += soak(tmp_path / str(attempt), settings, 5, generator)
        if "mid-save" in kills:
            break
    assert set(kills) == {"at random", "mid-save"}


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.soak)])
def test_a_kill_before_any_file_operation_loses_nothing(stride, tmp_path):
    settings = f"{SHORT} ppo.total_steps=64"
    finish(tmp_path / "unbroken", settings)
    for count in range(1, 99, stride):
        run = tmp_path / str(count)
        process = launch(run, settings, functools.partial(die_at, count))
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        if (run / "config.yaml").exists():
            PPO.resume(run).train()
        else:
            PPO(load_config(None, [*settings.split(), f"run.dir={run}"])).train()
        assert differences(run, tmp_path / "unbroken") == [], count
    assert 25 < count < 97


RUN = Path("my run")
ENDLESS = [*TINY, "ppo.total_steps=1e9", "run.engine=eager", "eval.every=64"]


def wait_for_text(file, text):
    wait_for(lambda: Path(file).exists() and text in Path(file).read_text())


@contextmanager
def under_way(process):
    """Wait until a job has trained for two iterations, and afterwards kill what is left of it."""
    try:
        wait_for_text("out.txt", "\n64/")
        yield process
    finally:
        if group(process):
            os.killpg(process.pid, signal.SIGKILL)


def warm_job(*overrides):
    return under_way(launch(RUN, " ".join([*ENDLESS, *overrides]), become_job))


def cold_job(*overrides):
    """Start the real command, which also goes through the interpreter's own start and exit."""
    process = subprocess.Popen(
        [sys.executable, "-m", "ppo.train", *ENDLESS, *overrides, f"run.dir={RUN}"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=become_job,
    )
    return under_way(process)


def exit_status(process):
    if isinstance(process, subprocess.Popen):
        return process.wait(60)
    process.join(60)
    return process.exitcode


WORKERS = "env.backend=process", "env.workers=2"


@pytest.mark.parametrize(("number", "job"), [(signal.SIGINT, cold_job), (signal.SIGTERM, warm_job)])
def test_a_signal_to_the_whole_job_saves_exactly_and_leaves_no_process(number, job):
    constant = "ppo.learning_rate=1e-3", "ppo.entropy_coef=0.01"  # the budget changes below
    with job(*WORKERS, *constant) as process:
        with pytest.raises(ConfigError, match="my run is in use by another trainer"):
            PPO.resume("my run")
        os.killpg(process.pid, number)
        assert exit_status(process) == 128 + number
        wait_for(lambda: not group(process))
    err = Path("err.txt").read_text()
    assert "Traceback" not in err
    assert "python -m ppo.train --resume 'my run'" in err
    facts = read_json("my run")
    assert (facts["status"], facts["steps"]) == (
        "interrupted",
        checkpoint("my run")["training"]["steps"],
    )
    longer = [f"ppo.total_steps={(facts['steps'] // 64 + 2) * 64}", "env.backend=sync"]
    PPO.resume("my run", longer).train()
    PPO(load_config("my run/config.yaml", ["run.dir=unbroken"])).train()
    assert differences(RUN, Path("unbroken")) == []


def test_a_second_ctrl_c_stops_at_once():
    with warm_job("env.id=tests.processes:Hanging") as process:
        Path("hang").touch()
        wait_for(Path("hanging").exists)
        os.kill(process.pid, signal.SIGINT)
        wait_for_text("err.txt", "Ctrl-C to stop at once")
        assert process.is_alive()
        os.kill(process.pid, signal.SIGINT)
        assert exit_status(process) == 130
    assert checkpoint("my run")["training"]["inexact"] is None


def test_workers_exit_when_the_trainer_is_killed_even_if_they_hang():
    with warm_job(*WORKERS, "env.id=tests.processes:Hanging") as process:
        Path("hang").touch()
        wait_for(Path("hanging").exists)
        assert len(group(process)) >= 3
        process.kill()
        wait_for(lambda: not group(process))
    PPO.resume("my run", ["env.backend=sync"]).close()  # the lock went with it
