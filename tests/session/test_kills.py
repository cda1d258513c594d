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
from tests.processes import group, wait_for
from tests.soak import finish, launch, soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SHORT = " ".join([*TINY, "run.verbose=false eval.every=64 run.checkpoint_every=64"])


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1 network.memory=gru"])
def test_kills_at_random_moments_and_in_saves_lose_nothing(env, tmp_path):
    settings = f"{SHORT} env.id={env} ppo.total_steps=3000 eval.every=1000"
    generator, kills = random.Random(0), []
    for attempt in range(9):  # on a busy machine, a run may end before its kill
        kills += soak(tmp_path / str(attempt), settings, 5, generator)
        if "mid-save" in kills:
            break
    assert set(kills) == {"at random", "mid-save"}


def die_at(count):
    """Kill this process at its `count`-th operation that puts a file in place or on the disk."""
    left = [count]

    def fatal(function, *args, **kwargs):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **kwargs)

    for name in "fsync", "replace", "link":
        setattr(os, name, functools.partial(fatal, getattr(os, name)))


def test_a_kill_before_every_single_file_operation_loses_nothing(tmp_path):
    settings = f"{SHORT} ppo.total_steps=64"
    finish(tmp_path / "unbroken", settings)
    for count in range(1, 99):
        run = tmp_path / str(count)
        process = launch(run, settings, functools.partial(die_at, count))
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        begun = (run / "config.yaml").exists()
        agent = (
            PPO.resume(run)
            if begun
            else PPO(load_config(None, [*settings.split(), f"run.dir={run}"]))
        )
        agent.train()
        assert differences(run, tmp_path / "unbroken") == [], count
    assert 25 < count < 98


@contextmanager
def training(*overrides):
    """A run that has got going, as the leader of its own group of processes."""
    endless = ["ppo.total_steps=1e9", "run.engine=eager", "eval.every=64", "run.dir=my run"]
    with subprocess.Popen(
        [sys.executable, "-m", "ppo.train", *TINY, *endless, *overrides],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # off in background jobs
    ) as process:
        try:
            next(line for line in process.stdout if line.startswith("64/"))
            yield process
        finally:
            if group(process):
                os.killpg(process.pid, signal.SIGKILL)


WORKERS = "env.backend=process", "env.workers=2"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_job_saves_exactly_and_leaves_no_process(number):
    constant = "ppo.learning_rate=1e-3", "ppo.entropy_coef=0.01"  # the budget changes below
    with training(*WORKERS, *constant) as process:
        with pytest.raises(ConfigError, match="my run is in use by another trainer"):
            PPO.resume("my run")
        os.killpg(process.pid, number)
        _, err = process.communicate(timeout=60)
        wait_for(lambda: not group(process))
    assert process.returncode == 128 + number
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
    assert differences(Path("my run"), Path("unbroken")) == []


def test_a_second_ctrl_c_stops_at_once():
    with training("env.id=tests.processes:Hanging") as process:
        Path("hang").touch()
        wait_for(Path("hanging").exists)
        process.send_signal(signal.SIGINT)
        next(line for line in process.stderr if "Ctrl-C to stop at once" in line)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert checkpoint("my run")["training"]["inexact"] is None


def test_workers_exit_when_the_trainer_is_killed_even_if_they_hang():
    with training(*WORKERS, "env.id=tests.processes:Hanging") as process:
        Path("hang").touch()
        wait_for(Path("hanging").exists)
        assert len(group(process)) >= 3
        process.kill()
        wait_for(lambda: not group(process))
    PPO.resume("my run", ["env.backend=sync"]).close()  # the lock went with it
