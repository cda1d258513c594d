"""Giving each process its GPU, before an env or a subclass asks for plain "cuda"."""

import os
import socket

import torch

from ppo.errors import ConfigError
from ppo.system.machine import trainer_number
from ppo.system.ranks import Ranks


def claim_gpu(requested: str, ranks: int = 1) -> None:
    """Make this process's GPU torch's current one. `requested` is `run.device`.

    Ranks, seeds and trials on one machine take its GPUs in turn, unless `requested` names one.
    """
    if requested == "cpu":
        return
    _, _, named = requested.partition(":")
    number = int(os.environ["LOCAL_RANK"]) if ranks > 1 else trainer_number()
    if (not named and number is None) or not torch.cuda.is_available():
        return
    count = torch.cuda.device_count()
    index = int(named) if named else (number or 0) % count
    # Setting a device takes memory on it, which a run that ends up on the CPU should not.
    if index < count and index != torch.cuda.current_device():
        torch.cuda.set_device(index)


def require_own_gpus(device: torch.device, ranks: Ranks) -> None:
    """Raise ConfigError if two ranks are about to train on one GPU, which NCCL cannot do."""
    if ranks.size == 1:
        return
    gpu = None
    if device.type == "cuda":  # by its UUID, since each rank may have been shown other GPUs
        gpu = socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)
    everyones = ranks.gather(gpu)
    for rank, theirs in enumerate(everyones):
        if theirs is not None and (first := everyones.index(theirs)) < rank:
            raise ConfigError(
                f"ranks {first} and {rank} would train on the same GPU. Start at most one rank for "
                'each GPU, and write "cuda" without a number, here and in the env',
                "run.device",
            )
