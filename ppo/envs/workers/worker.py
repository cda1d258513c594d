"""The worker's side of the process backend. Nothing here imports torch."""

import pickle
import signal
import traceback
import warnings
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from ppo.arrays import Array, copy
from ppo.envs.access.changes import Change, ChangeLog
from ppo.envs.access.requests import Answer, Request
from ppo.envs.backend import NotRestorable
from ppo.envs.backends.sync import NO_ENV, SyncBackend
from ppo.envs.infos import InfoReader
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.mask_reader import MaskReader
from ppo.envs.quiet import holding_warnings, silence
from ppo.envs.workers.shared_arrays import SharedArrays
from ppo.errors import ConfigError, PPOError, PPOWarning
from ppo.system.machine import exit_with_parent
from ppo.system.seeding import seed_loaded_libraries

STEP = DONE = b""  # the common messages are empty; all others are pickled
SECONDS_TO_EXIT = 3.0


class Reply(NamedTuple):
    """A worker's answer to a command, beside what it has written to shared memory."""

    result: Any = None
    texts: Any = ()  # see SharedArrays
    failures: Any = ()  # of the envs that the worker has replaced by itself


def serve(connection: Connection, payload: bytes, rows: slice) -> None:
    """Build the envs in `rows`, then obey commands until the trainer hangs up or dies."""
    # A signal to the whole job reaches the trainer too, which needs us to finish its iteration.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)  # SIG_IGN would pass to the env's own children
    exit_with_parent(SECONDS_TO_EXIT)  # in which an idle worker sees its pipe close, and tidies up
    held: list[warnings.WarningMessage] = []

    def answer(message: bytes) -> None:
        # The trainer shows our warnings: with env.quiet, a worker has no stderr to write to.
        while held:
            connection.send(PPOWarning(str(held.pop(0).message)))
        connection.send_bytes(message)

    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        try:
            quiet, specs, pickled_builder = pickle.loads(payload)
            if quiet:
                cleanup.enter_context(silence())
            cleanup.enter_context(holding_warnings(held))
            commands = _Commands(_load_builder(pickled_builder, specs), rows, cleanup)
            answer(pickle.dumps(Reply(commands.description())))
            while True:
                answer(commands.obey(_receive(connection)))
        except _HungUp:
            pass
        except PPOError as error:
            answer(pickle.dumps(error))
        except Exception:
            envs = f"envs {rows.start} to {rows.stop - 1}"
            failure = PPOError(f"The worker of {envs} failed:\n{traceback.format_exc()}")
            answer(pickle.dumps(failure))


class _HungUp(BaseException):
    """The trainer has closed the pipe. An env's own EOFError must not be taken for that."""


def _receive(connection: Connection) -> bytes:
    try:
        return connection.recv_bytes()
    except (EOFError, ConnectionError):
        raise _HungUp from None


def _load_builder(pickled_builder: bytes, specs: dict[str, bytes]) -> EnvBuilder:
    """Register the ids that the trainer has sent, and unpickle its builder."""
    # Importing an env's module registers again the ids that the trainer has sent.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id, spec in specs.items():
        with suppress(Exception):  # an id that this run may not even use
            gym.registry.setdefault(env_id, pickle.loads(spec))
    builder: EnvBuilder = pickle.loads(pickled_builder)
    with warnings.catch_warnings(action="ignore", category=PPOWarning):
        _ = builder.tasks  # the trainer has read the same files, and has given their warnings
    return builder


class _Commands:
    """The commands that a worker obeys. A message is STEP, or a method's name and arguments."""

    def __init__(self, builder: EnvBuilder, rows: slice, cleanup: ExitStack) -> None:
        self._rows, self._keys = rows, InfoReader(builder.config).keys
        seed_loaded_libraries(builder.config.run.seed + rows.start)
        with ExitStack() as on_failure:
            built = []
            for index in range(rows.start, rows.stop):
                built.append(builder(index))
                on_failure.callback(built[-1].close)
                if not isinstance(built[-1], gym.Env):
                    message = "needs single envs, but the env is a vector env"
                    raise ConfigError(message, "env.backend")
            self._envs = SyncBackend(built, builder, builder.config, rows.start)
            on_failure.pop_all()
        cleanup.callback(self._envs.close)

    def description(self) -> tuple[Any, ...]:
        """What the trainer needs to know of the envs, which it never builds itself."""
        envs = self._envs
        return envs.observation_space, envs.action_space, envs.time_limit, envs.env_name

    def obey(self, message: bytes) -> bytes:
        """Run one command, and return the message that answers it."""
        name, *arguments = ("step",) if message == STEP else pickle.loads(message)
        result = getattr(self, name)(*arguments)
        self._envs.progress[0] = NO_ENV
        if self._envs.masks is not None:
            self._shared.masks[:] = self._envs.masks
        reply = Reply(result, self._shared.texts(), self._envs.take_failures())
        return DONE if result is None and not any(reply) else pickle.dumps(reply)

    def attach(self, name: str, count: int) -> None:
        self._shared = SharedArrays(self._envs, count, len(self._keys), self._rows, name)
        self._envs.progress = self._shared.progress[0]

    def step(self) -> None:
        step, shared = self._envs.step(copy(self._shared.actions)), self._shared
        for name in "next_observations", "rewards", "terminated", "truncated":
            getattr(shared, name)[:] = getattr(step, name)
        shared.crashed[:] = False if step.crashed is None else step.crashed
        if step.observations is not step.next_observations:
            shared.reset_observations[step.ended] = step.observations[step.ended]
        for column, key in enumerate(self._keys):
            shared.info[:, column] = step.info.get(key, np.nan)

    def reset(self, seed: int) -> MaskReader:
        seed_loaded_libraries(seed + self._rows.start)
        self._shared.reset_observations[:] = self._envs.reset(seed)
        return self._envs.mask_reader

    def restart(self, envs: Array) -> None:
        if (chosen := envs[self._rows]).any():
            self._shared.reset_observations[chosen] = self._envs.restart(chosen)

    def answer(self, request: Request) -> dict[int, bytes]:
        """Return each env's pickled answer."""
        pickled = {}
        for number, answer in self._envs.answer(request).items():
            try:
                pickled[number] = cloudpickle.dumps(answer)
            except Exception as cause:  # an object's own __reduce__ may raise anything
                error = PPOError(f"{request} gave a value that cannot leave its worker: {cause}")
                pickled[number] = pickle.dumps(Answer(error=error))
        return pickled

    def note_change(self, change: Change) -> None:
        self._envs.note_change(change)

    def adopt_changes(self, log: ChangeLog, applied: int) -> None:
        self._envs.adopt_changes(log, applied)

    def save(self) -> list[dict[str, Any]]:
        return list(self._envs.state_dict()["episodes"])

    def restore(self, episodes: list[dict[str, Any]]) -> NotRestorable | str | None:
        """Restore the envs, and return the failure or the doubt, if any."""
        try:
            self._shared.reset_observations[:] = self._envs.load_state_dict(
                {"episodes": episodes[self._rows]}
            )
        except NotRestorable as error:
            return error
        return self._envs.doubt
