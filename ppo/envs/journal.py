"""The episodes under way, as seeds and actions. Replaying those restores an env without pickle,
which loses the state of MuJoCo and ALE envs in silence."""

from collections import deque
from typing import Any

import numpy as np

from ppo import arrays
from ppo.arrays import Array
from ppo.seeding import episode_seed

_MOST_BYTES = 2**26


class Journal:
    """Env i's episodes have the seeds of `first_seeds[i]`. At most `limit` steps are kept."""

    def __init__(self, first_seeds: list[int], limit: int) -> None:
        self.first_seeds = first_seeds
        self.episodes = [0] * len(first_seeds)  # how many each env has begun
        self._limit = limit
        self._actions: deque[Array] = deque()  # those of all envs, for the latest steps
        self._steps = 0
        self._began = [0] * len(first_seeds)
        self._returns = np.zeros(len(first_seeds))

    def begin(self, env: int) -> int | None:
        """The seed of that env's next episode. With nothing to replay, only the first has one."""
        self._began[env], self._returns[env] = self._steps, 0
        self.episodes[env] += 1
        episode = self.episodes[env] - 1
        return episode_seed(self.first_seeds[env], episode) if self._limit or not episode else None

    def note(self, actions: Array, rewards: Array) -> None:
        """One step of all envs, before any of them is reset."""
        if self._steps % 64 == 0:
            size = sum(part.nbytes for part in arrays.named(actions).values())
            self._limit = min(self._limit, _MOST_BYTES // size)
            while len(self._actions) > min(self._steps - min(self._began), self._limit):
                self._actions.popleft()
        self._actions.append(actions)
        self._returns += rewards
        self._steps += 1

    def entries(self) -> list[dict[str, Any]]:
        """One for each env. Its actions are None if there are too many."""
        history = None
        if self._actions:
            history = arrays.each(lambda *steps: np.stack(steps), *self._actions)
        entries = []
        for env, began in enumerate(self._began):
            age, actions = self._steps - began, None
            if history is not None and 0 < age <= self._limit:
                actions = history[-age:, env]
            seeds = {"first_seed": self.first_seeds[env], "episode": self.episodes[env] - 1}
            own = {"steps": age, "actions": actions, "return": float(self._returns[env])}
            entries.append(seeds | own)
        return entries

    def adopt(self, entries: list[dict[str, Any]]) -> None:
        """Carry on from saved entries, whose episodes have just been replayed."""
        self._steps = max(entry["steps"] for entry in entries)
        self._began = [self._steps - entry["steps"] for entry in entries]
        self._returns[:] = [entry["return"] for entry in entries]
        if self._steps:
            played = [entry["actions"] for entry in entries if entry["steps"]]
            shape = (self._steps, len(entries))
            history = arrays.each(lambda x: np.zeros(shape + x.shape[1:], x.dtype), played[0])
            for env, entry in enumerate(entries):
                if entry["steps"]:
                    history[self._began[env] :, env] = entry["actions"]
            self._actions.extend(history[step] for step in range(self._steps))
