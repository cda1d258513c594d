"""The worker's side of the process backend. Nothing here imports torch."""

import math
import pickle
import signal
import traceback
import warnings
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from ppo.envs.backend import watched_keys
from ppo.envs.quiet import silence
from ppo.envs.sync import SyncBackend
from ppo.errors import ConfigError, PPOError
from ppo.seeding import seed_loaded_libraries

Layout = dict[str, tuple[tuple[int, ...], Any]]  # name -> shape and dtype
STEP = DONE = b""  # the common messages are empty; all others are pickled


def layout_size(layout: Layout) -> int:
    return sum(_padded_size(*entry) for entry in layout.values())


def shared_arrays(memory: SharedMemory, layout: Layout) -> dict[str, NDArray[Any]]:
    arrays, offset = {}, 0
    for name, (shape, dtype) in layout.items():
        arrays[name] = np.ndarray(shape, dtype, memory.buf, offset)
        offset += _padded_size(shape, dtype)
    return arrays


def _padded_size(shape: tuple[int, ...], dtype: Any) -> int:
    return -(-math.prod(shape) * int(np.dtype(dtype).itemsize) // 64) * 64


def serve(connection: Connection, payload: bytes, own: slice) -> None:
    """Build the envs in `own`, then obey commands until the trainer hangs up or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the trainer, which closes us
    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        try:
            _serve(connection, payload, own, cleanup)
        except _HungUp:
            pass
        except PPOError as error:
            connection.send(error)
        except Exception:
            envs = f"envs {own.start} to {own.stop - 1}"
            connection.send(PPOError(f"The worker of {envs} failed:\n{traceback.format_exc()}"))


class _HungUp(BaseException):
    """Not EOFError, which an env that talks to a simulator may raise too."""


def _receive(connection: Connection) -> bytes:
    try:
        return connection.recv_bytes()
    except (EOFError, ConnectionError):
        raise _HungUp from None


def _serve(connection: Connection, payload: bytes, own: slice, cleanup: ExitStack) -> None:
    quiet, specs, pickled_builder = pickle.loads(payload)
    if quiet:
        cleanup.enter_context(silence())
    # Importing an env's module registers again the ids that the trainer has sent.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id, spec in specs.items():
        with suppress(Exception):  # an id that this run may not even use
            gym.registry.setdefault(env_id, pickle.loads(spec))
    builder = pickle.loads(pickled_builder)
    seed_loaded_libraries(builder.config.run.seed + own.start)
    built = []
    for _ in range(own.start, own.stop):
        built.append(builder())
        cleanup.callback(built[-1].close)
        if not isinstance(built[-1], gym.Env):
            raise ConfigError("needs single envs, but the env is a vector env", "env.backend")
    keys = watched_keys(builder.config)
    envs = SyncBackend(built, keys)
    connection.send((envs.observation_space, envs.action_space, envs.time_limit, envs.env_name))

    name, layout = pickle.loads(_receive(connection))
    memory = SharedMemory(name)
    shared = {name: array[own] for name, array in shared_arrays(memory, layout).items()}
    while True:
        connection.send_bytes(DONE)
        message = _receive(connection)
        if message == STEP:
            step = envs.step(shared["actions"].copy())
            for name in "outcomes", "rewards", "terminated", "truncated":
                shared[name][:] = getattr(step, name)
            if step.observations is not step.outcomes:
                shared["fresh"][step.ended] = step.observations[step.ended]
            for column, key in enumerate(keys):
                shared["info"][:, column] = step.info.get(key, np.nan)
        elif isinstance(argument := pickle.loads(message), int):  # a seed: reset all
            seed_loaded_libraries(argument + own.start)
            shared["fresh"][:] = envs.reset(argument + own.start)
        elif (mask := argument[own]).any():  # a mask: restart some
            shared["fresh"][mask] = envs.restart(mask)
