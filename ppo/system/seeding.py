"""Seeds: one number per run, split into streams that do not overlap.

torch is imported where it is needed, since env workers use this module without it.
"""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    """The purposes for which a run needs random numbers."""

    NETWORK = 0
    TRAINING = 1  # action noise and minibatch order
    ENVS = 2
    VALIDATION = 3  # the evaluations that choose `best`
    TEST = 4
    SURVEY = 5  # the episodes whose text makes the vocabulary
    GLOBAL = 6  # the global generators, from which a subclass and an env may draw
    CLONING = 7  # which demonstrations are held out, and the order of the others
    OPPONENTS = 8  # which snapshot a game of self-play gets, and on which side


def derive_seed(seed: int, stream: Stream) -> int:
    """Return the seed for one purpose of a run.

    Vector envs seed env i with seed + i, so runs 0 and 1 would share most of their episodes if
    the run's seed were used as it is. Thirty bits leave room for i within an int32.
    """
    return int(np.random.SeedSequence(seed, spawn_key=(int(stream),)).generate_state(1)[0]) >> 2


def episode_seed(first: int, episode: int) -> int:
    """Return the seed of an env's episode, counted from 0. It alone decides the episode.

    Later episodes lie above the range of `derive_seed`, so none repeats an evaluation's.
    """
    if episode == 0:
        return first
    digest = hashlib.blake2b(f"{first} {episode}".encode(), digest_size=4).digest()
    return 2**30 + (int.from_bytes(digest) >> 2)


def seed_everything(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch (every device)."""
    import torch  # noqa: F401

    seed_loaded_libraries(int(seed))


def seed_loaded_libraries(seed: int) -> None:
    """Seed the global generators, and torch's only if torch has been imported."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def random_states() -> dict[str, Any]:
    """Return the states of the global generators of Python, NumPy and torch."""
    import torch

    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    states = {"python": random.getstate(), "numpy": np.random.get_state()}
    return states | {"torch": torch.get_rng_state(), "gpus": gpus}


def set_random_states(states: dict[str, Any]) -> None:
    import torch

    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if torch.cuda.is_initialized():
        torch.cuda.set_rng_state_all(states["gpus"][: torch.cuda.device_count()])


@contextmanager
def preserved_torch_randomness() -> Iterator[None]:
    """Put the states of torch's generators back after the block."""
    import torch

    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        yield


@contextmanager
def isolated_randomness(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and put their states back after it."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with preserved_torch_randomness():
            seed_everything(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
