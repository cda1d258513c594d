"""Writing the turns of seats as they come, and lining them up into a rollout.

A turn stays open until its seat acts again or its episode ends, and gathers the rewards in between.
The log has a slot for each step of the games. Slot 0 has the turns that the last rollout left open.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Backend
from ppo.policy.acting import push_frame
from ppo.rollout.actor import Actor, Decision
from ppo.rollout.buffer import Infos, Rollout
from ppo.rollout.scorer import Scorer
from ppo.rollout.writer import RolloutWriter, allocate_rollout
from ppo.seats.joint import Flags

_NONE = -1


class SeatWriter(RolloutWriter):
    """Logs the turns of one policy's seats, in rollout after rollout of `steps` steps.

    A sample's place in the log is slot * seats + seat.
    """

    def __init__(self, steps: int, actor: Actor, envs: Backend, info_keys: Sequence[str]) -> None:
        log = allocate_rollout(steps + 1, actor, envs, info_keys)
        super().__init__(log, actor, envs)
        self._length, self._seats = steps, np.arange(log.valid.shape[1])
        # What is known of a turn as soon as it opens.
        names = ("timeline", "observations", "actions", "masks", "memory", "steps")
        self._opened = {n: getattr(log, n) for n in names if getattr(log, n) is not None}
        for record in self._opened.values():  # so that any sample can go through the network
            arrays.each(torch.Tensor.zero_, record)
        if log.masks is not None:
            log.masks.fill_(True)
        self._open_slots = np.full_like(self._seats, _NONE)
        self._gathered = np.zeros(len(self._seats))  # the rewards of each open turn
        self._carried_log_probs = torch.zeros(len(self._seats))  # of the actions in slot 0
        self._clear()

    @property
    def is_open(self) -> Flags:
        is_open: Flags = self._open_slots != _NONE
        return is_open

    def open_turns(self, slot: int, decision: Decision, acting: Flags, steps: Array) -> None:
        """Store what the seats that are `acting` saw and chose, on their games' `steps`."""
        self.write_decision(slot, decision, False)  # a turn is valid once it has closed
        self._steps[slot] = steps
        self._open_slots[acting], self._gathered[acting] = slot, 0

    def add_rewards(self, rewards: Array) -> None:
        self._gathered += rewards

    def close_turns(
        self, closing: Flags, terminated: Flags, truncated: Flags, info: Mapping[str, Array]
    ) -> None:
        """Complete the open turns of some seats. All arguments are [seat]."""
        seats = np.flatnonzero(closing)
        turns = self._open_slots[seats], seats
        self._valid[turns], self._rewards[turns] = True, self._gathered[seats]
        self._terminated[turns], self._truncated[turns] = terminated[seats], truncated[seats]
        for key in self._infos.keys() & info.keys():
            self._infos[key][turns] = info[key][seats]
        self._open_slots[seats] = _NONE

    def keep_last_observations(self, ending: Flags, observations: Array) -> None:
        """Keep what the open turns of the seats whose episodes are `ending` have led to."""
        self._endings.append((self._places(self._open_slots)[ending], observations[ending]))

    def cut_off(self, seats: Flags) -> None:
        """Drop the open turns of some seats, and truncate their episodes just before those."""
        for seat in np.flatnonzero(seats & self.is_open).tolist():
            closed = np.flatnonzero(self._valid[:, seat]).tolist()
            if not closed:
                continue
            slot = closed[-1]
            if not (self._terminated[slot, seat] or self._truncated[slot, seat]):
                self._truncated[slot, seat] = True
                place = slot * len(self._seats) + seat
                self._cut_at[place] = self._places(self._open_slots)[seat]
        self._open_slots[seats] = _NONE

    def finish(self) -> Rollout:
        """Return the closed turns, each seat's in a row at the end of its column.

        So a turn is followed by the seat's next one, and the last by the state to bootstrap from.
        Copies of other turns, which are not `valid`, fill up the start of a column.
        """
        log, actor, count = self._rollout, self._actor, len(self._seats)
        log.timeline[-1] = actor.peek()
        if log.memory is not None:
            log.memory[-1] = actor.remembered()
        slots = np.argsort(self._valid, axis=0, kind="stable")[-self._length :]
        places, valid = self._places(slots), np.take_along_axis(self._valid, slots, 0)
        places[~valid] = np.resize(places[valid], np.count_nonzero(~valid))
        upcoming = self._places(np.where(self.is_open, self._open_slots, self._length + 1))
        with_next = np.vstack([places, upcoming])

        def outcomes(record: torch.Tensor, filler: float) -> torch.Tensor:
            gathered: torch.Tensor = _gather(record, places)
            return gathered.masked_fill_(torch.from_numpy(~valid), filler)

        timeline = _gather(log.timeline, with_next)
        observations = arrays.named(timeline[:-1, :, -1])
        for name, part in arrays.named(log.observations).items():
            if name not in log.viewed_parts:
                observations[name] = _gather(part, places)
        rollout = dataclasses.replace(
            log,
            observations=arrays.take(timeline, iter(observations.values())),
            timeline=timeline,
            actions=_gather(log.actions, places),
            rewards=outcomes(log.rewards, 0),
            terminated=outcomes(log.terminated, False),
            truncated=outcomes(log.truncated, False),
            valid=torch.from_numpy(valid),
            steps=_gather(log.steps, places),
            masks=None if log.masks is None else _gather(log.masks, places),
            memory=None if log.memory is None else _gather(log.memory, with_next),
            infos=Infos({key: outcomes(values, np.nan) for key, values in log.infos.items()}),
            extras={},
        )
        rollout.final_states = self._states_after(places[rollout.ended.numpy()])
        if (is_carried := valid & (places < count)).any():
            earlier = self._carried_log_probs.expand(valid.shape)
            rollout.earlier_log_probs = earlier.masked_fill(torch.from_numpy(~is_carried), np.nan)
        self._carry_open_turns()
        self._clear()
        return rollout

    def state_dict(self) -> dict[str, Any]:
        """Return the open turns, between two rollouts."""
        return {
            "is_open": self.is_open,
            "gathered": self._gathered,
            "log_probs": self._carried_log_probs,
            "turns": {name: record[0] for name, record in self._opened.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open_slots = np.where(state["is_open"], 0, _NONE)
        self._gathered, self._carried_log_probs = state["gathered"].copy(), state["log_probs"]
        for name, record in self._opened.items():
            arrays.send(state["turns"][name], record[0])

    def _clear(self) -> None:
        self._valid[:] = False
        for record in self._infos.values():
            record[:] = np.nan
        self._endings: list[tuple[Array, Array]] = []  # places, and their last observations
        self._cut_at: dict[int, int] = {}  # a truncated turn's place, and the dropped next one's

    def _places(self, slots: Array) -> Array:
        return slots * len(self._seats) + self._seats

    def _states_after(self, last_turns: Array) -> Array:
        """Return the states that follow the turns at these places, which ended their episodes."""
        log, policy, device = self._rollout, self._actor.policy, self._actor.device
        sources = [self._cut_at.get(place, place) for place in last_turns.tolist()]
        states = _gather(log.timeline, np.array(sources, np.int64))
        if self._endings:
            places, observations = map(arrays.concatenate, zip(*self._endings, strict=True))
            order = np.argsort(last_turns)
            rows = arrays.to_device(
                order[np.searchsorted(last_turns, places, sorter=order)], device
            )
            newest = policy.to_states(policy.to_frames(observations).to(device)[:, None])[:, 0]
            states[rows] = push_frame(states[rows], newest)
        return states

    def _carry_open_turns(self) -> None:
        """Move the open turns to slot 0, and score new ones before an update changes the policy."""
        log, is_new = self._rollout, self._open_slots > 0
        if not is_new.any():
            return
        places = self._places(self._open_slots.clip(min=0))
        for record in self._opened.values():
            record[0] = _gather(record, places)
        masks, memory = (x if x is None else x[0] for x in (log.masks, log.memory))
        log_probs = Scorer(self._actor.network)(log.timeline[0], log.actions[0], masks, memory)[1]
        assert log_probs is not None
        before = self._carried_log_probs
        self._carried_log_probs = torch.where(torch.from_numpy(is_new), log_probs.cpu(), before)
        self._open_slots[is_new] = 0


def _gather(record: Array, places: Array) -> Array:
    """Return the samples of a [slot, seat, ...] record at `places`, as [*places.shape, ...]."""
    index = arrays.to_device(places, arrays.first(record).device)
    return record.flatten(0, 1)[index]
