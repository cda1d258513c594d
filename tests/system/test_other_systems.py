"""What Windows and macOS need, with their behaviour played on this machine."""

import signal
import sys
import time
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest

from ppo.envs.opening import open_envs
from ppo.errors import WriteError
from ppo.experiments import side_by_side
from ppo.records import atomic
from ppo.system import shell
from ppo.system.machine import trainer_number
from tests.harness import TINY, python, tiny_config
from tests.processes import wait_for


def test_a_dead_worker_whose_pipe_cannot_even_be_polled_is_replaced():
    def poll(timeout):
        raise BrokenPipeError

    with closing(open_envs(tiny_config("env.max_restarts=1 env.workers=1"), 2)) as envs:
        envs.reset(0)
        (worker,) = envs._workers
        worker._process.kill()
        worker._connection.poll = poll
        assert envs.step(np.zeros(2, np.int64)).crashed.all()
        assert envs.restarts == 1


def save_when_asked():
    def save(*_):
        Path(f"saved-{trainer_number()}").touch()
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    Path(f"ready-{trainer_number()}").touch()
    while True:
        time.sleep(0.01)


def test_trainers_are_numbered_and_can_be_asked_to_save_without_a_signal(
    monkeypatch, warm_processes
):
    monkeypatch.setattr(side_by_side, "_TERMINATE_KILLS", True)
    with side_by_side.Processes(2) as processes:
        for label in "ab":
            processes.start(label, save_when_asked)
        wait_for(lambda: len(list(Path().glob("ready-*"))) == 2)
    assert sorted(path.name for path in Path().glob("saved-*")) == ["saved-0", "saved-1"]


@pytest.mark.parametrize(("refusals", "content"), [(2, b"new"), (3, b"old")])
def test_a_file_that_a_reader_holds_is_replaced_once_it_is_free(monkeypatch, refusals, content):
    left = [PermissionError(13, "in use")] * refusals

    def replace(source, target, real=Path.replace):
        if left:
            raise left.pop()
        return real(source, target)

    (path := Path("file")).write_bytes(b"old")
    monkeypatch.setattr(atomic, "_REPLACE_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "replace", replace)
    if content == b"new":
        atomic.write_atomically(path, b"new")
    else:
        with pytest.raises(WriteError, match="in use"):
            atomic.write_atomically(path, b"new")
    assert path.read_bytes() == content


def test_macos_is_told_to_empty_the_drives_cache(monkeypatch):
    commands = []
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, command: commands.append(command))
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    atomic.write_atomically(Path("file"), b"")
    assert commands == [51, 51]  # for the file and for its folder


@pytest.mark.parametrize(
    ("platform", "path", "word"),
    [
        ("win32", PureWindowsPath(r"C:\runs\a-1"), r"C:\runs\a-1"),
        ("win32", PureWindowsPath(r"my runs\a&b"), r'"my runs\a&b"'),
        ("linux", PurePosixPath("my runs/a&b"), "'my runs/a&b'"),
    ],
)
def test_a_path_is_quoted_for_the_systems_shell(monkeypatch, platform, path, word):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform=platform))
    assert shell.shell_word(path) == word


def test_one_process_trains_with_a_torch_that_was_built_without_distributed():
    script = "import torch, ppo; del torch.distributed.PrefixStore; "
    done = python("-c", script + f"ppo.PPO(ppo.load_config(None, {TINY})).train()")
    assert done.returncode == 0, done.stderr
