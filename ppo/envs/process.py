"""Envs in worker processes, several to a worker, with their arrays in shared memory."""

import itertools
import multiprocessing
import pickle
import sys
import time
import types
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from ppo.arrays import Array, copy
from ppo.cpus import worker_count
from ppo.envs import worker
from ppo.envs.backend import Backend, Step, watched_keys
from ppo.envs.builder import EnvBuilder
from ppo.envs.shared_arrays import SharedArrays
from ppo.errors import ConfigError, PPOError

_SECONDS_TO_EXIT = 3.0


class ProcessBackend(Backend):
    """Workers are spawned, never forked: a fork would copy the trainer's threads and CUDA state."""

    name = "process"
    parallel = True

    def __init__(self, builder: EnvBuilder, count: int) -> None:
        self._keys = watched_keys(builder.config)
        self._workers: list[tuple[Any, Any, slice]] = []  # process, connection, its envs
        self._stop = weakref.finalize(self, _stop_workers, self._workers)
        try:
            self._start(builder, count)
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> Array:
        self._ask(pickle.dumps(seed))
        return copy(self._shared.fresh)

    def step(self, actions: Array) -> Step:
        shared = self._shared
        shared.actions[:] = actions
        self._ask(worker.STEP)
        outcomes, rewards = copy(shared.outcomes), shared.rewards.copy()
        terminated, truncated = shared.terminated.copy(), shared.truncated.copy()
        reported = np.flatnonzero(~np.isnan(shared.info).all(axis=0)).tolist()
        info = {self._keys[column]: shared.info[:, column].copy() for column in reported}
        return self._step_with_resets(outcomes, rewards, terminated, truncated, info)

    def restart(self, envs: Array) -> Array:
        self._ask(pickle.dumps(envs))
        return self._shared.fresh[envs]

    def close(self) -> None:
        self._stop()

    def _after_end(self, envs: Array) -> Array:
        return self._shared.fresh[envs]  # the workers reset them within the step

    def _start(self, builder: EnvBuilder, count: int) -> None:
        context, payload = multiprocessing.get_context("spawn"), _payload(builder)
        workers = worker_count(builder.config.env.workers, count)
        bounds = [count * index // workers for index in range(workers + 1)]
        for own in itertools.starmap(slice, itertools.pairwise(bounds)):
            ours, theirs = context.Pipe()
            process = context.Process(target=worker.serve, args=(theirs, payload, own), daemon=True)
            with _without_main_module():
                process.start()
            theirs.close()
            self._workers.append((process, ours, own))
        first, *others = self._replies()
        observation_space, action_space, self.time_limit, self.env_name = first
        if any(other[:2] != first[:2] for other in others):
            raise ConfigError("the envs of different workers have different spaces")
        super().__init__(count, observation_space, action_space, builder.config)
        with SharedArrays(self, count, len(self._keys), slice(None)) as self._shared:
            self._ask(pickle.dumps((self._shared.name, count)))

    def _ask(self, message: bytes) -> None:
        if not self._stop.alive:
            raise PPOError("The env workers have been closed.")
        for _, connection, _ in self._workers:
            with suppress(ConnectionError):  # the missing reply will report it
                connection.send_bytes(message)
        for news, (*_, own) in zip(self._replies(), self._workers, strict=True):
            if news is not None:
                texts, self.mask_reader = news[0], news[1] or self.mask_reader
                self._shared.take_texts(own, texts)
                self.masks = self._shared.masks if self.mask_reader.active else None

    def _replies(self) -> list[Any]:
        replies = []
        for process, connection, own in self._workers:
            try:
                message = connection.recv_bytes()
            except (EOFError, ConnectionError):
                process.join(_SECONDS_TO_EXIT)
                raise PPOError(
                    f"The worker of envs {own.start} to {own.stop - 1} died with exit code "
                    f"{process.exitcode}."
                ) from None
            replies.append(None if message == worker.DONE else pickle.loads(message))
            if isinstance(replies[-1], PPOError):
                raise replies[-1]
        return replies


def _payload(builder: EnvBuilder) -> bytes:
    """The builder, and the ids that were registered in this process, as a worker needs them."""
    specs = {}
    for env_id, spec in gym.registry.items():
        if not str(spec.entry_point).startswith(("gymnasium.", "ale_py.")):
            with suppress(Exception):  # an id that this run may not even use
                specs[env_id] = cloudpickle.dumps(spec)
    try:
        return pickle.dumps((builder.config.env.quiet, specs, cloudpickle.dumps(builder)))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        message = f"the env function cannot be sent to a worker: {error}"
        raise ConfigError(message, "env.backend") from error


@contextmanager
def _without_main_module() -> Iterator[None]:
    """Keep a spawned worker from rerunning the user's script. cloudpickle sends what it needs."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _stop_workers(workers: list[tuple[Any, Any, slice]]) -> None:
    for _, connection, _ in workers:
        connection.close()
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for process, _, _ in workers:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
