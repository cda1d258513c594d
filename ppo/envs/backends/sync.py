"""The sync backend: envs stepped one after another in this process."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from ppo.arrays import Array, copy, equal, snapshot
from ppo.config.keys import Config
from ppo.envs.access.answering import repeat_changes
from ppo.envs.access.changes import Change, ChangeLog
from ppo.envs.access.requests import Answer, Request, carry_out, is_shared
from ppo.envs.backend import Backend, NotRestorable, Step
from ppo.envs.backends.conventions import explain, switch_off_checker, unpack_reset, unpack_step
from ppo.envs.backends.replay import ReplayLog
from ppo.envs.backends.restoring import Entry, Restorer
from ppo.envs.backends.simulator import open_vector
from ppo.envs.games.lineup import lineup_of
from ppo.envs.layers import layers
from ppo.envs.making.builder import EnvBuilder
from ppo.envs.making.registry import Env
from ppo.errors import ConfigError, EnvError, PPOError
from ppo.spaces.kinds import with_any_text
from ppo.spaces.mask_format import MASK_KEY

NO_ENV = -1
_FAILURES = (Exception, SystemExit)


def open_sync(builder: EnvBuilder, count: int) -> Backend:
    """Build `count` envs in this process. If the first is a vector env, it alone is used."""
    with ExitStack() as on_failure:
        built: list[Any] = []
        for index in range(count):
            built.append(builder(index))
            on_failure.callback(built[-1].close)
            if isinstance(built[0], VectorEnv):
                break
        envs: Backend
        if isinstance(built[0], VectorEnv):
            envs = open_vector(built[0], builder.config, owned=True)
        else:
            envs = SyncBackend(built, builder, builder.config)
        on_failure.pop_all()
    return envs


class SyncBackend(Backend):
    """Steps a list of Gymnasium envs in turn, and replaces those that fail.

    Every observation is copied as it arrives, since an env may go on editing its array.

    `build(index)` makes the env that replaces a failed one. In a worker, `first_index` is the
    number that its first env has among all envs.
    """

    name = "sync"
    envs: list[Env]

    def __init__(
        self, envs: Sequence[Env], build: Callable[[int], Env], config: Config, first_index: int = 0
    ) -> None:
        first = envs[0]
        super().__init__(len(envs), first.observation_space, first.action_space, config)
        self.envs = list(envs)
        self.time_limit = first.spec.max_episode_steps if first.spec else None
        self.env_name = first.spec.id if first.spec else type(first.unwrapped).__name__
        # The env being called, and a count of calls. A worker shares them with the trainer.
        self.progress: Any = [NO_ENV, 0]
        self._build, self._first_index = build, first_index
        self._replay_limit = config.env.max_replay_steps
        self._noticed_keys = {*self._info_reader.outer_keys, MASK_KEY}
        self._steps_games = lineup_of(self.action_space) is not None  # which give their own copies
        self._restorers: dict[int, Restorer] = {}
        self._latest: list[Any] = [None] * len(envs)  # each env's, once it has been reset
        self._applied = [0] * len(envs)  # the number of the latest change that each env has had
        for index, env in enumerate(envs):
            self._admit(env, index)

    def reset(self, seed: int) -> Array:
        self._catch_up_all()
        self.changes.clock += 1
        first = seed + self._first_index
        self._replay_log = ReplayLog(list(range(first, first + self.num_envs)), self._replay_limit)
        return self.restart(np.ones(self.num_envs, bool))

    def step(self, actions: Array) -> Step:
        self.changes.clock += 1
        self._replay_log.note(actions)
        transitions = []
        crashed: NDArray[np.bool_] | None = None
        watched: dict[str, Any] = {}
        for index, action in enumerate(self.action_layout.members(actions)):
            try:
                transitions.append(self._step_one(index, action, watched))
            except EnvError as error:
                self._replace(index, error)
                transitions.append((self._begin_episode(index), 0.0, False, True))
                if crashed is None:
                    crashed = np.zeros(self.num_envs, bool)
                crashed[index] = True
        next_observations, *others = zip(*transitions, strict=True)
        rewards, terminated, truncated = map(np.array, others)
        self._replay_log.returns += rewards
        batch = self._batch(list(next_observations), self.num_envs)
        step = self._step_with_resets(batch, rewards, terminated, truncated, watched)
        step.crashed = crashed
        return step

    def restart(self, envs: NDArray[np.bool_]) -> Array:
        first = [self._begin_episode(index) for index in np.flatnonzero(envs).tolist()]
        return self._batch(first, len(first))

    def state_dict(self) -> dict[str, Any]:
        entries = self._replay_log.entries()
        for index, entry in enumerate(entries):
            entry |= self._restorers[index].save() | {"clock": self.changes.clock}
            if "own" in entry:  # the env may come back without a replay, which would show these
                entry["observation"] = self._batch([self._latest[index]], 1)
                entry["mask"] = None if self.masks is None else self.masks[index].copy()
        return {"episodes": entries}

    def load_state_dict(self, state: dict[str, Any]) -> Array:
        entries = saved_episodes(state)
        self._replay_log = ReplayLog([entry["first_seed"] for entry in entries], self._replay_limit)
        try:
            doubts = [self._restore(index, entry) for index, entry in enumerate(entries)]
        except NotRestorable:
            for index, entry in enumerate(entries):
                self._catch_up(index, entry.get("clock", 0))
                self._restorers[index].keep_own_state(entry)
            raise
        self._catch_up_all()
        self.doubt = next(filter(None, doubts), None)
        self._replay_log.adopt(entries)
        return self._batch(list(self._latest), self.num_envs)

    def answer(self, request: Request) -> dict[int, Answer]:
        self._catch_up_all()
        is_inner_write = request.method == "set_attr" and "." in request.name and self.num_envs > 1
        if is_inner_write and is_shared(request, layers(self.envs[0]), layers(self.envs[1])):
            self._warn_once(
                f"{request} writes to an object that the envs share, as a class attribute or a "
                "default argument is. So it reaches all envs of this process, those of evaluation "
                "included. Build that object in the env's __init__."
            )
        answers = {}
        for index, env in enumerate(self.envs):
            if request.is_for(self._first_index + index):
                number = self._announce(index)
                answers[number] = carry_out(request, layers(env), f"env {number}")
        return answers

    def note_change(self, change: Change) -> None:
        super().note_change(change)
        self._applied = [change.number] * self.num_envs

    def adopt_changes(self, log: ChangeLog, applied: int) -> None:
        # The envs get the others when they are next used, or at their places in a replay.
        self.changes, self._applied = log, [applied] * self.num_envs

    def close(self) -> None:
        for env in self.envs:
            with suppress(*_FAILURES):  # a crashed simulator must not keep the others open
                env.close()

    def _admit(self, env: Env, index: int) -> None:
        """Check that a new env can take the place `index`, and prepare it."""
        number = self._first_index + index
        for place, other in enumerate(self.envs):
            if place != index and other.unwrapped is env.unwrapped:
                raise ConfigError(
                    f"envs {number} and {self._first_index + place} are the same object: the env "
                    "function must build a new env on every call. For an env that exists once, "
                    "set env.num_envs=1 and eval.source=training"
                )
        spaces = (with_any_text(env.observation_space), env.action_space)
        if spaces != (self.observation_space, self.action_space):
            raise ConfigError(
                f"env {number} has other spaces than env {self._first_index}: {spaces}"
            )
        switch_off_checker(env)
        self._restorers[index] = Restorer(env, f"env {number}")

    def _step_one(
        self, index: int, action: Any, watched: dict[str, Any]
    ) -> tuple[Any, float, bool, bool]:
        """Step one env, and add its watched `info` values to `watched`."""
        number = self._announce(index)
        try:
            result = self.envs[index].step(action)
        except _FAILURES as error:
            raise explain(error, number, "step") from error
        observation, reward, terminated, truncated, info = unpack_step(result, number)
        if info and not self._noticed_keys.isdisjoint(info):
            self.mask_reader.notice_late_mask(info)
            self._info_reader.read_one(info, index, self.num_envs, watched)
        if self.masks is not None and not (terminated or truncated):
            self._read_mask(index, observation, info)
        self._latest[index] = observation = self._copy(observation)
        return observation, reward, terminated, truncated

    def _reset_one(self, index: int) -> Any:
        env, number = self.envs[index], self._announce(index)
        self._restorers[index].note_episode()
        try:
            result = env.reset(seed=self._replay_log.begin(index))
        except _FAILURES as error:
            raise explain(error, number, "reset") from error
        observation, info = unpack_reset(result, number)
        self.mask_reader.settle(env, observation, info)
        if self.mask_reader.active:
            self._read_mask(index, observation, info)
        self._latest[index] = observation = self._copy(observation)
        return observation

    def _copy(self, observation: Any) -> Any:
        return observation if self._steps_games else snapshot(observation)

    def _announce(self, index: int) -> int:
        """Record in `progress` that an env is about to be called, and return its number."""
        self.progress[0] = number = self._first_index + index
        self.progress[1] += 1
        return number

    def _begin_episode(self, index: int) -> Any:
        """Reset one env, replacing it for as long as it fails and restarts are left."""
        while True:
            try:
                return self._reset_one(index)
            except EnvError as error:
                self._replace(index, error)

    def _replace(self, index: int, error: EnvError) -> None:
        """Close an env that failed and then build another, or raise if no restart is left."""
        self.spend_restart(error)
        with suppress(*_FAILURES):
            self.envs[index].close()
        self.progress[0] = NO_ENV  # starting a simulator may take longer than a step
        number = self._first_index + index
        while True:
            try:
                self.envs[index] = self._build(number)
                break
            except _FAILURES as failure:
                self.spend_restart(
                    EnvError(f"Env {number} could not be rebuilt: {failure}", number)
                )
        self._admit(self.envs[index], index)
        self._latest[index], self._applied[index] = None, 0
        self._catch_up(index)

    def _catch_up_all(self) -> None:
        for index in range(self.num_envs):
            self._catch_up(index)

    def _catch_up(self, index: int, until: float = math.inf) -> None:
        """Give one env the changes that it lacks, up to a time of their log's clock."""
        env, number = self.envs[index], self._first_index + index
        if not (changes := self.changes.pending(number, self._applied[index], until)):
            return
        self._announce(index)
        if self._latest[index] is None:  # they were made after a reset, and may need one
            with suppress(*_FAILURES):  # the episode's own reset will report it
                self._latest[index] = env.reset()[0]
        self._applied[index] = changes[-1].number
        who = f"env {number}"
        repeat_changes(changes, lambda each: [carry_out(each, layers(env), who)], self._warn_once)

    def _restore(self, index: int, entry: Entry) -> str | None:
        """Bring one env to its saved point, and return the reason to doubt that, if any."""
        ended = entry.get("clock", 0)  # absent up to checkpoint format 4
        began = ended - entry["steps"]
        self._catch_up(index, began - 1)

        def replay() -> None:
            try:
                self._replay(index, entry, began)
            finally:
                self._catch_up(index, ended)

        doubt = self._restorers[index].restore(entry, replay)
        if "own" in entry:
            (self._latest[index],) = self.observation_layout.members(entry["observation"])
            if self.masks is not None and entry["mask"] is not None:
                self.masks[index] = entry["mask"]
        return doubt

    def _replay(self, index: int, entry: Entry, began: int) -> None:
        """Replay an env's episode, which `began` at that time, and check that it goes as before."""
        who, actions = f"env {self._first_index + index}", entry["actions"]
        self._replay_log.episodes[index] = entry["episode"]
        self._begin_episode(index)
        if entry["steps"] and actions is None:
            raise NotRestorable(
                f"{who} is {entry['steps']:,} steps into its episode, too many to replay (see "
                "env.max_replay_steps)"
            )
        total = 0.0
        recorded = [] if actions is None else self.action_layout.members(copy(actions))
        for time, action in enumerate(recorded, began):
            self._catch_up(index, time)
            try:
                _, reward, *ends = self._step_one(index, action, {})
            except PPOError as error:
                cause = str(error).splitlines()[-1]
                raise NotRestorable(
                    f"{who} failed when its episode was replayed: {cause}"
                ) from None
            if any(ends):
                raise NotRestorable(f"{who} ended early when its episode was replayed")
            total += reward
        if total != entry["return"]:
            raise NotRestorable(f"{who} gave other rewards when its episode was replayed")
        if "own" in entry:
            observation = self._batch([self._latest[index]], 1)
            if not equal(observation, entry["observation"]):
                raise NotRestorable(f"{who} showed other observations when it was replayed")

    def _read_mask(self, index: int, observation: Any, info: Mapping[str, Any]) -> None:
        if self.masks is None:
            self.masks = np.ones((self.num_envs, self.mask_reader.format.size), bool)
        who = f"env {self._first_index + index}"
        self.masks[index] = self.mask_reader.read(self.envs[index], observation, info, who)


def saved_episodes(state: dict[str, Any]) -> list[dict[str, Any]]:
    """The replay log's entries in a backend's saved state."""
    if "episodes" not in state:
        raise NotRestorable("the envs were saved by another kind of backend")
    return list(state["episodes"])
