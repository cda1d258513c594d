"""Watching the processes that a test has started."""

import time
from pathlib import Path

from tests.toy_envs import Counter


class Hanging(Counter):
    """Hangs as soon as there is a file named hang, and says so."""

    def step(self, action):
        if Path("hang").exists():
            Path("hanging").touch()
            time.sleep(999)
        return super().step(action)


def group(leader):
    """Its living processes."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, number = path.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        found += [path] * (int(number) == leader.pid and state != "Z")
    return found


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
