"""The worker's side of the process backend. Nothing here imports torch."""

import pickle
import signal
import traceback
import warnings
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

import gymnasium as gym
import numpy as np

from ppo.arrays import copy
from ppo.envs.backend import watched_keys
from ppo.envs.quiet import silence
from ppo.envs.shared_arrays import SharedArrays
from ppo.envs.sync import SyncBackend
from ppo.errors import ConfigError, PPOError
from ppo.seeding import seed_loaded_libraries

STEP = DONE = b""  # the common messages are empty; all others are pickled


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
    for index in range(own.start, own.stop):
        built.append(builder(index))
        cleanup.callback(built[-1].close)
        if not isinstance(built[-1], gym.Env):
            raise ConfigError("needs single envs, but the env is a vector env", "env.backend")
    keys = watched_keys(builder.config)
    envs = SyncBackend(built, builder.config, own.start)
    connection.send((envs.observation_space, envs.action_space, envs.time_limit, envs.env_name))

    name, count = pickle.loads(_receive(connection))
    shared = SharedArrays(envs, count, len(keys), own, name)
    connection.send_bytes(DONE)
    while True:
        message, mask_reader = _receive(connection), None
        if message == STEP:
            step = envs.step(copy(shared.actions))
            for name in "outcomes", "rewards", "terminated", "truncated":
                getattr(shared, name)[:] = getattr(step, name)
            if step.observations is not step.outcomes:
                shared.fresh[step.ended] = step.observations[step.ended]
            for column, key in enumerate(keys):
                shared.info[:, column] = step.info.get(key, np.nan)
        elif isinstance(argument := pickle.loads(message), int):  # a seed: reset all
            seed_loaded_libraries(argument + own.start)
            shared.fresh[:], mask_reader = envs.reset(argument), envs.mask_reader
        elif (chosen := argument[own]).any():  # a mask: restart some
            shared.fresh[chosen] = envs.restart(chosen)
        if envs.masks is not None:
            shared.masks[:] = envs.masks
        news = shared.texts(), mask_reader
        connection.send_bytes(pickle.dumps(news) if any(news) else DONE)
