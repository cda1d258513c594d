"""The trainer's handle on one worker: starting it, waiting for it, and stopping it."""

import multiprocessing
import pickle
import signal
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import gymnasium as gym

from ppo.envs.backends.sync import NO_ENV
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.workers import worker
from ppo.errors import ConfigError, EnvError, PPOError, PPOWarning

_LONGEST_POLL = 1.0


class WorkerProcess:
    """One worker process, which steps the envs whose numbers are in `rows`.

    It is spawned, never forked: a fork would copy the trainer's threads and CUDA state.
    Its warnings go to `warn_once`, since every worker gives the same ones.
    """

    def __init__(
        self, payload: bytes, rows: slice, timeout: float | None, warn_once: Callable[[str], None]
    ) -> None:
        self.rows = rows
        self.progress: Any = (NO_ENV, 0)  # see SyncBackend; shared once the worker is attached
        self._timeout, self._warn_once = timeout, warn_once
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=worker.serve, args=(theirs, payload, rows), daemon=True
        )
        with _without_main_module():
            self._process.start()
        theirs.close()

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # the missing reply will report it
            self._connection.send_bytes(message)

    def receive(self) -> worker.Reply | None:
        """Wait for the answer to the last message, and give any warnings that come before it.

        An EnvError means that the worker is of no more use.
        """
        while isinstance(reply := self._next_message(), PPOWarning):
            self._warn_once(str(reply))
        if isinstance(reply, PPOError):
            raise reply
        return reply

    def _next_message(self) -> worker.Reply | PPOError | PPOWarning | None:
        try:
            self._wait()  # on Windows, even polling a dead worker's pipe raises
            message = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            raise self._death() from None
        return None if message == worker.DONE else pickle.loads(message)

    def _wait(self) -> None:
        """Wait for a message, and raise EnvError if the worker dies or one env takes too long.

        It counts polls and not the clock, so that a job that was suspended does not time out.
        """
        interval = min(_LONGEST_POLL, (self._timeout or float("inf")) / 10)
        seen, waited = None, 0.0
        while not self._connection.poll(interval):
            if not self._process.is_alive():  # a child of its own may be holding the pipe open
                raise self._death()
            now = tuple(self.progress)
            if now == seen and now[0] != NO_ENV:  # still within the same call of an env
                waited += interval
            else:
                seen, waited = now, 0.0
            if self._timeout is not None and waited >= self._timeout:
                self._process.kill()
                raise EnvError(
                    f"Env {now[0]} did not answer within env.step_timeout ({self._timeout:g} s), "
                    "and its worker was killed.",
                    int(now[0]),
                )

    def _death(self) -> EnvError:
        """The error for a worker that has died, which names the env that it was calling."""
        self._process.join(worker.SECONDS_TO_EXIT)
        code, env = self._process.exitcode, int(self.progress[0])
        how = f"exit code {code}"
        if code is not None and -code in signal.valid_signals():
            how += f" ({signal.strsignal(-code)})"
        if env == NO_ENV:
            envs = f"envs {self.rows.start} to {self.rows.stop - 1}"
            return EnvError(f"The worker of {envs} died with {how}.", self.rows.start)
        return EnvError(f"Env {env} ended its worker, with {how}.", env)


def stop_workers(workers: Sequence[WorkerProcess]) -> None:
    """Hang up on the workers, give them a moment to close their envs, then kill them."""
    deadline = time.monotonic() + worker.SECONDS_TO_EXIT
    try:
        for handle in workers:
            handle._connection.close()
        for handle in workers:
            handle._process.join(max(0, deadline - time.monotonic()))
    finally:
        for handle in workers:
            handle._process.kill()
            handle._process.join()


def payload_of(builder: EnvBuilder) -> bytes:
    """Pickle what a worker needs: the builder, and the ids registered in this process."""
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
