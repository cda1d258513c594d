"""Envs that tests run in workers. A worker imports this module, so it must not import torch."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np

from tests.toy_envs import Counter


class Flaky(Counter):
    """Each file named fuse* makes one env fail once: the one whose seed is `victim` modulo 4."""

    def __init__(self, fault="raise", at=3, victim=None, length=10):
        super().__init__(length)
        self.fault, self.at, self.victim = fault, at, victim

    def blow(self, at):
        chosen = self.victim is None or self.seeds[0] % 4 == self.victim
        fuses = list(Path().glob("fuse*"))
        if at != self.at or not chosen or not fuses:
            return
        fuses[0].unlink()
        if self.fault == "raise":
            raise ZeroDivisionError
        if self.fault == "exit":
            sys.exit(7)
        if self.fault == "die":
            os._exit(7)
        if self.fault == "segfault":
            os.kill(os.getpid(), signal.SIGKILL)
        Path("hanging").touch()
        threading.Event().wait()

    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.blow(-len(self.seeds))
        return result

    def step(self, action):
        self.blow(self.total + 1)
        return super().step(action)


class Told(Counter):
    """Keeps the prompts and labels that it was built with."""

    def __init__(self, prompts, labels):
        super().__init__(offset=float(prompts[0][0]))
        self.prompts, self.labels = prompts, labels


class GlobalNoise(Counter):
    """Draws its rewards from NumPy's global generator."""

    def step(self, action):
        self.reward = np.random.rand()
        return super().step(action)
