"""Starting commands in processes of their own, and watching or killing them."""

import functools
import multiprocessing
import os
import signal
import time
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from tests.toy_envs import Counter

_ROOT = Path(__file__).resolve().parent.parent  # the harness would bring torch into env workers
# What a training process would otherwise spend seconds importing, on every start.
_PRELOADED = ["ppo.train", "ppo.trainer", "torch._dynamo", "tests.crashes", "tests.processes"]


def warm_context():
    """Return a multiprocessing context whose processes begin with torch and ppo imported."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    paths = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    with mock.patch.dict(os.environ, PYTHONPATH=paths):  # the server ignores our sys.path
        forkserver.ensure_running()
    return context


def die_at(count):
    """Kill this process at its `count`-th operation that puts a file in place or on the disk."""

    def fatal(function, *args, **kwargs):
        nonlocal count
        count -= 1
        if count == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **kwargs)

    for name in "fsync", "replace", "link":
        setattr(os, name, functools.partial(fatal, getattr(os, name)))


def become_job():
    """Make this process lead a group, as a shell's job does, and write to out.txt and err.txt."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # it is off in background jobs
    for descriptor, name in (1, "out.txt"), (2, "err.txt"):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)


class Hanging(Counter):
    """Hangs as soon as there is a file named hang, and says so."""

    def step(self, action):
        if Path("hang").exists():
            Path("hanging").touch()
            time.sleep(999)
        return super().step(action)


def _group_of(pid):
    """Return a living process's group, and None for one that has ended."""
    try:
        state, _, number = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:3]
    except OSError:
        return None
    return None if state == "Z" else int(number)


def is_running(pid):
    return _group_of(pid) is not None


def group(leader):
    """List the living processes of the group that `leader` began."""
    return [path for path in Path("/proc").glob("[0-9]*") if _group_of(path.name) == leader.pid]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
