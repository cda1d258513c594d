"""Envs in worker processes, several to a worker, with their arrays in shared memory."""

import itertools
import pickle
from collections.abc import Sequence
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from ppo.arrays import Array, copy
from ppo.envs.access.changes import Change, ChangeLog
from ppo.envs.access.requests import Answer, Request
from ppo.envs.backend import Backend, NotRestorable, Step
from ppo.envs.backends.sync import NO_ENV, saved_episodes
from ppo.envs.infos import InfoReader
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.workers import worker
from ppo.envs.workers.handle import WorkerProcess, payload_of, stop_workers
from ppo.envs.workers.shared_arrays import SharedArrays
from ppo.errors import ConfigError, EnvError, PPOError
from ppo.system.machine import worker_count
from ppo.system.seeding import episode_seed


class ProcessBackend(Backend):
    """Steps envs in worker processes, each of which runs a SyncBackend.

    A worker replaces an env that raises. If the worker dies or hangs, it is replaced as a whole.
    """

    name = "process"
    parallel = True

    def __init__(self, builder: EnvBuilder, count: int) -> None:
        config = builder.config
        self._keys, self._timeout = InfoReader(config).keys, config.env.step_timeout
        self._payload, self._seed = payload_of(builder), 0
        self._workers: list[WorkerProcess] = []
        self._warn_once = config.origin.warn_once
        # With a priority, this runs at exit before multiprocessing waits for its children.
        self._stop = Finalize(self, stop_workers, (self._workers,), exitpriority=0)
        try:
            workers = worker_count(config.env.workers, count)
            bounds = [count * index // workers for index in range(workers + 1)]
            for rows in itertools.starmap(slice, itertools.pairwise(bounds)):
                self._workers.append(
                    WorkerProcess(self._payload, rows, self._timeout, self._warn_once)
                )
            first, *others = [_result(handle.receive()) for handle in self._workers]
            observation_space, action_space, self.time_limit, self.env_name = first
            if any(other[:2] != first[:2] for other in others):
                raise ConfigError("the envs of different workers have different spaces")
            super().__init__(count, observation_space, action_space, config)
            self._share()
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> Array:
        self._seed = seed
        self.changes.clock += 1
        self.mask_reader = self._ask("reset", seed)[0]
        return copy(self._shared.reset_observations)

    def step(self, actions: Array) -> Step:
        self.changes.clock += 1
        self._shared.actions[:] = actions
        self._ask()
        shared = self._shared  # which a restart replaces
        next_observations, rewards = copy(shared.next_observations), shared.rewards.copy()
        terminated, truncated = shared.terminated.copy(), shared.truncated.copy()
        reported = np.flatnonzero(~np.isnan(shared.info).all(axis=0)).tolist()
        info = {self._keys[column]: shared.info[:, column].copy() for column in reported}
        step = self._step_with_resets(next_observations, rewards, terminated, truncated, info)
        step.crashed = shared.crashed.copy() if shared.crashed.any() else None
        return step

    def restart(self, envs: Array) -> Array:
        self._ask("restart", envs, recover=False)
        return self._shared.reset_observations[envs]

    def state_dict(self) -> dict[str, Any]:
        try:
            saved = self._ask("save", recover=False)
        except EnvError:  # the next step meets it again, where a restart can mend it
            raise NotRestorable("a worker had died when the run was saved") from None
        clock = {"clock": self.changes.clock}  # that of a worker which was replaced is off
        return {"episodes": [entry | clock for entries in saved for entry in entries]}

    def load_state_dict(self, state: dict[str, Any]) -> Array:
        problems = self._ask("restore", saved_episodes(state))
        for problem in problems:
            if isinstance(problem, NotRestorable):
                raise problem
        self.doubt = next(filter(None, problems), None)
        return copy(self._shared.reset_observations)

    def answer(self, request: Request) -> dict[int, Answer]:
        results, lost = self._exchange("answer", request)
        answers = {env: pickle.loads(one) for some in results.values() for env, one in some.items()}
        for index, failure in lost.items():
            # The next step replaces that worker, and its new envs get the value from the log.
            if request.method != "set_attr" or self.restarts >= self._max_restarts:
                raise failure
            rows = range(self.num_envs)[self._workers[index].rows]
            answers |= dict.fromkeys(filter(request.is_for, rows), Answer())
        return answers

    def note_change(self, change: Change) -> None:
        super().note_change(change)
        self._exchange("note_change", change)

    def adopt_changes(self, log: ChangeLog, applied: int) -> None:
        self.changes = log
        self._exchange("adopt_changes", log, applied)

    @property
    def masks(self) -> Array | None:  # type: ignore[override]
        return self._shared.masks if self.mask_reader.active else None

    def close(self) -> None:
        self._stop()

    def _after_end(self, envs: Array) -> Array:
        return self._shared.reset_observations[envs]  # the workers reset them within the step

    def _ask(self, *command: Any, recover: bool = True) -> list[Any]:
        """Send a command to all workers, and return their results. Without a command they step.

        With `recover`, a worker that is lost is replaced, as long as restarts are left.
        """
        results, lost = self._exchange(*command)
        for index, failure in lost.items():
            if not recover:
                raise failure
            self.spend_restart(failure)
            self._workers[index] = self._successor(self._workers[index])
        if lost:
            results |= self._start_anew(list(lost))
        return [results[index] for index in sorted(results)]

    def _exchange(self, *command: Any) -> tuple[dict[int, Any], dict[int, EnvError]]:
        """Send a command to all workers. Returns by worker the results, and why any was lost."""
        if not self._stop.still_active():
            raise PPOError("The env workers have been closed.")
        message = pickle.dumps(command) if command else worker.STEP
        for handle in self._workers:
            handle.send(message)
        results: dict[int, Any] = {}
        lost: dict[int, EnvError] = {}
        for index, handle in enumerate(self._workers):
            try:
                results[index] = self._take(handle)
            except EnvError as error:
                lost[index] = error
        return results, lost

    def _take(self, sender: WorkerProcess) -> Any:
        """Receive one worker's reply: store its texts, count its failures, return its result."""
        if (reply := sender.receive()) is None:
            return None
        self._shared.take_texts(sender.rows, reply.texts)
        for failure in reply.failures:
            self.spend_restart(failure)
        return reply.result

    def _start_anew(self, lost: Sequence[int]) -> dict[int, Any]:
        """Begin episodes in new workers. Their envs' last step counts as crashed."""
        old = self._shared
        self._share()
        self._shared.copy_from(old)
        results = {}
        for position, index in enumerate(lost):
            new, rows = self._workers[index], self._workers[index].rows
            try:
                new.send(pickle.dumps(("adopt_changes", self.changes, 0)))
                self._take(new)
                new.send(pickle.dumps(("reset", episode_seed(self._seed, -self.restarts))))
                results[index] = self._take(new)
            except EnvError as error:
                self.spend_restart(error)
                self._workers[index] = self._successor(new)
                return results | self._start_anew(lost[position:])
            shared = self._shared
            shared.next_observations[rows], shared.info[rows] = (
                shared.reset_observations[rows],
                np.nan,
            )
            shared.rewards[rows] = shared.terminated[rows] = 0
            shared.truncated[rows] = shared.crashed[rows] = True
        return results

    def _successor(self, old: WorkerProcess) -> WorkerProcess:
        """Stop a worker, and start another for the same envs."""
        stop_workers([old])
        new = WorkerProcess(self._payload, old.rows, self._timeout, self._warn_once)
        try:
            new.receive()
        except BaseException as error:
            stop_workers([new])
            if not isinstance(error, PPOError):
                raise
            envs = f"Envs {old.rows.start} to {old.rows.stop - 1}"
            self.spend_restart(EnvError(f"{envs} could not be rebuilt: {error}", old.rows.start))
            return self._successor(new)
        return new

    def _share(self) -> None:
        """Create the shared memory, and attach every worker to it.

        A new worker needs new memory for all, since the old memory no longer has a name.
        """
        with SharedArrays(self, self.num_envs, len(self._keys), slice(None)) as shared:
            shared.progress[:, 0] = NO_ENV
            for handle in self._workers:
                handle.progress = shared.progress[handle.rows.start]
                handle.send(pickle.dumps(("attach", shared.name, self.num_envs)))
            for handle in self._workers:
                handle.receive()
        self._shared = shared


def _result(reply: worker.Reply | None) -> Any:
    return None if reply is None else reply.result
