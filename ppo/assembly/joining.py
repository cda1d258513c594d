"""Finding out which ranks this process trains with."""

import functools
import os

from ppo.system.machine import torchrun_job
from ppo.system.ranks import ONE_PROCESS, Ranks


@functools.cache  # a process can join its job only once
def join_ranks() -> Ranks:
    """Join torchrun's job if there is one with several ranks, and return the ranks."""
    if torchrun_job() is None or int(os.environ["WORLD_SIZE"]) == 1:
        return ONE_PROCESS
    from ppo.system.torchrun import TorchrunRanks

    return TorchrunRanks()
