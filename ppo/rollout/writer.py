"""Allocating a rollout, and writing the steps into it."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Backend, Step
from ppo.policy.acting import push_frame
from ppo.rollout.actor import Actor, Decision
from ppo.rollout.buffer import Infos, Rollout
from ppo.system.readback import when_any


def allocate_rollout(
    time: int, actor: Actor, envs: Backend, info_keys: Sequence[str] = ()
) -> Rollout:
    """Allocate a rollout of `time` steps, whose size assembly/footprint.py estimates beforehand.

    What the actor gives lies on its device, and what the envs give on theirs.
    """
    decode, converted = actor.policy.decode, actor.network.spec.converted_parts
    states, memory = actor.peek(), actor.remembered()
    timeline = arrays.each(lambda part: part.new_zeros((time + 1, *part.shape)), states)
    # An observation that becomes a state unchanged needs no room: it is that state's newest frame.
    observations = arrays.named(timeline[:-1, :, -1])
    for name, frames in arrays.named(actor.frames).items():
        if name in converted:
            observations[name] = frames.new_empty((time, *frames.shape))

    shape = (time, len(states))
    flags = torch.empty(shape, dtype=torch.bool, device=envs.device)
    return Rollout(
        observations=arrays.take(timeline, iter(observations.values())),
        timeline=timeline,
        actions=torch.empty(shape + decode.raw_shape, dtype=decode.raw_dtype, device=actor.device),
        rewards=torch.empty_like(flags, dtype=torch.float32),
        terminated=torch.empty_like(flags),
        truncated=torch.empty_like(flags),
        valid=flags,
        steps=torch.empty_like(flags, dtype=torch.int64),
        final_states=states[:0],
        masks=None if actor.masks is None else actor.masks.new_empty((time, *actor.masks.shape)),
        memory=None if memory is None else memory.new_empty((time + 1, *memory.shape)),
        viewed_parts=frozenset(observations) - converted,
        infos=Infos({key: torch.empty_like(flags, dtype=torch.float32) for key in info_keys}),
    )


class RolloutWriter:
    """Fills an allocated rollout once: a decision and an outcome for each step, then `finish`."""

    def __init__(self, rollout: Rollout, actor: Actor, envs: Backend) -> None:
        self._rollout, self._actor = rollout, actor
        # On the host we write through NumPy views of the same memory, which is quicker.
        env_view = _as_tensors if envs.device else _as_numpy
        self._rewards, self._steps = env_view(rollout.rewards), env_view(rollout.steps)
        self._terminated = env_view(rollout.terminated)
        self._truncated = env_view(rollout.truncated)
        self._valid = env_view(rollout.valid)
        self._infos = {key: env_view(values) for key, values in rollout.infos.items()}
        self._view = view = env_view if actor.device.type == "cpu" else _as_tensors
        self._timeline, self._actions = view(rollout.timeline), view(rollout.actions)

        # The actor's inputs that are stored too, each as (its [time, ...] record, the input).
        self._inputs = [
            (view(record), view(arrays.named(actor.frames)[name]))
            for name, record in arrays.named(rollout.observations).items()
            if name not in rollout.viewed_parts
        ]
        if rollout.masks is not None:
            self._inputs.append((view(rollout.masks), view(actor.masks)))

        self._last_observations: dict[int, Array] = {}  # by time, of the episodes that ended then
        self._previous_step: Step | None = None
        self._decision: Decision | None = None

    def write_decision(self, t: int, decision: Decision, live: Array) -> None:
        """Store what the actor saw and chose, before the envs' next observations replace it."""
        if decision is not self._decision:  # an engine that reuses its outputs repeats it
            self._decision = decision
            self._decided = self._view(decision.states), self._view(decision.actions)
        self._timeline[t], self._actions[t] = self._decided
        for record, current in self._inputs:
            record[t] = current
        if self._rollout.memory is not None:
            self._rollout.memory[t] = decision.memory
        self._valid[t] = live

    def write_outcome(self, t: int, step: Step, terminated: Array, env_steps: Array) -> None:
        """Store what the envs returned. `terminated` says where the return stops for learning."""
        self._rewards[t], self._steps[t] = step.rewards, env_steps
        self._terminated[t], self._truncated[t] = terminated, step.truncated
        for key, record in self._infos.items():
            record[t] = step.info.get(key, math.nan)
        if step.crashed is not None:
            self._end_before_crash(t, step.crashed)
        ended = step.ended if terminated is step.terminated else terminated | step.truncated
        when_any(ended, lambda envs: self._keep_last_observations(t, step, envs))
        self._previous_step = step

    def finish(self) -> Rollout:
        """Add the states that the values are bootstrapped from, and return the whole rollout."""
        rollout, actor = self._rollout, self._actor
        rollout.timeline[-1] = actor.peek()
        if rollout.memory is not None:
            rollout.memory[-1] = actor.remembered()
        return dataclasses.replace(rollout, final_states=self._final_states(), extras={})

    def _keep_last_observations(self, t: int, step: Step, ended: Array) -> None:
        self._last_observations[t] = arrays.rows_where(step.next_observations, ended)

    def _end_before_crash(self, t: int, crashed: Array) -> None:
        """Truncate the episodes of crashed envs a step earlier, since a crash is no transition."""
        self._valid[t] &= ~crashed
        if self._previous_step is not None:
            self._truncated[t - 1] |= crashed
            ended = self._terminated[t - 1] | self._truncated[t - 1]
            self._last_observations[t - 1] = self._previous_step.next_observations[ended]

    def _final_states(self) -> Array:
        """Return the last state of each episode that ended, [ended, frame, ...]."""
        rollout, policy, device = self._rollout, self._actor.policy, self._actor.device
        before = rollout.states[rollout.ended.to(device)]
        if not self._last_observations:
            return before
        observations = arrays.concatenate(list(self._last_observations.values()))
        newest = policy.to_states(policy.to_frames(observations).to(device)[:, None])[:, 0]
        return push_frame(before, newest)


def _as_numpy(tensors: Array) -> Array:
    return tensors.numpy()


def _as_tensors(tensors: Array) -> Array:
    return tensors
