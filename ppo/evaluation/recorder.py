"""Keeping the episodes of an evaluation, as demonstrations."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Step
from ppo.pretraining.npz_format import Steps
from ppo.spaces.layout import array_name


class Recorder:
    """Gathers each env's steps, and returns whole episodes in the format of `pretrain.data`."""

    def __init__(self) -> None:
        self._open: dict[int, list[dict[str, Any]]] = defaultdict(list)  # by env, a row per step
        self._rows: list[dict[str, Any]] = []  # of the episodes that have ended
        self._decision: Steps = {}

    def add_decision(self, observations: Array, masks: Array, actions: Array) -> None:
        """Copy what the policy saw and chose in all envs, before they step."""
        given = {"observations": observations, "actions": actions, "action_masks": masks}
        self._decision = {
            array_name(kind, name): np.array(arrays.to_numpy(part))
            for kind, batch in given.items()
            if batch is not None
            for name, part in arrays.named(batch).items()
        }

    def add_outcome(self, step: Step, playing: NDArray[np.bool_]) -> None:
        """Complete the step of the envs that are `playing`."""
        outcome = {name: getattr(step, name) for name in ("rewards", "terminated", "truncated")}
        batch = self._decision | {name: arrays.to_numpy(x) for name, x in outcome.items()}
        for env in np.flatnonzero(playing).tolist():
            if step.crashed is not None and step.crashed[env]:  # its replacement is scored instead
                self._open.pop(env, None)
                continue
            self._open[env].append({name: np.array(part[env]) for name, part in batch.items()})
            if batch["terminated"][env] or batch["truncated"][env]:
                self._rows += self._open.pop(env)

    def cut_off(self) -> None:
        """End the episodes under way, as truncated."""
        for rows in self._open.values():
            rows[-1]["truncated"] = np.True_
            self._rows += rows
        self._open.clear()

    def steps(self) -> Steps:
        """Return an array for each name, with a row per step."""
        return {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}
