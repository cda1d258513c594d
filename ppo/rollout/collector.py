"""Plays the policy in the training envs."""

import dataclasses
import time
from typing import Any

import torch
from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array
from ppo.config.schema import Config
from ppo.diagnostics.stuck import StuckDetector
from ppo.engines.choice import EAGER, EngineChoice
from ppo.envs.backend import LIVES_KEY, Backend, Step
from ppo.errors import PPOError, warn
from ppo.policy.markov import push_frame
from ppo.policy.policy import Policy
from ppo.rollout.actor import Actor
from ppo.rollout.buffer import Rollout
from ppo.rollout.episodes import Scorekeeper
from ppo.rollout.step_check import check, check_step, is_finite
from ppo.seeding import Stream, derive_seed


class Collector:
    """Fills a rollout on the device that acts. Episodes carry on from one rollout to the next.

    What comes from the envs stays what it is, NumPy arrays or tensors on the simulator's device.
    """

    def __init__(
        self,
        envs: Backend,
        policy: Policy,
        config: Config,
        device: torch.device | None = None,
        choice: EngineChoice = EAGER,
        *,
        frozen: bool = False,
    ) -> None:
        self.envs = envs
        self.policy = policy
        self.config = config
        device = device or policy.network.device
        self.actor = Actor(policy, envs.num_envs, device, choice, idles=envs.idles, frozen=frozen)
        nothing = torch.zeros(envs.num_envs, device=envs.device)
        like = nothing if envs.device else nothing.numpy()
        self.scores = Scorekeeper(like, config.env.info_keys)
        self.env_steps = arrays.per_env(like, 0)
        self._buffer: Rollout | None = None
        self._seed = derive_seed(config.run.seed, Stream.ENVS)
        self._playing = False
        self._stuck_count = 0
        self._warned_of_stuck = False
        self._seconds = self._env_seconds = 0.0

    def interrupt(self) -> None:
        """Give up the episodes under way, because someone else has stepped these envs."""
        self._playing = False

    @torch.no_grad()
    def collect(self) -> Rollout:
        began = time.perf_counter()
        self._start()
        rollout = self._buffer = self._buffer or self._allocate()
        flags = rollout.rewards, rollout.terminated, rollout.truncated, rollout.valid, rollout.steps
        rewards, terminated, truncated, valid, steps = (
            each if self.envs.device else each.numpy() for each in flags
        )
        # NumPy views of the same memory are quicker to write to.
        view = torch.Tensor.numpy if rollout.timeline.is_cpu and not self.envs.device else _same
        timeline, raw_actions, observations, frames = map(
            view, (rollout.timeline, rollout.actions, rollout.observations, self.actor.frames)
        )
        keeps_frames = not rollout.observations_are_states
        last_observations = []

        for t in range(len(rewards)):
            states, actions, env_actions = self.actor.engine.step()
            timeline[t], raw_actions[t] = view(states), view(actions)
            if keeps_frames:
                observations[t] = frames
            valid[t] = self._live
            step = self._step(env_actions, states, actions)
            rewards[t], truncated[t], steps[t] = step.rewards, step.truncated, self.env_steps
            terminated[t] = self._terminations(step)
            self.scores.record(step, valid[t])
            if (ended := terminated[t] | step.truncated).any():
                last_observations.append(step.outcomes[ended])

        rollout.timeline[-1] = self.actor.peek()
        final_states = self._final_states(rollout, last_observations)
        self._seconds += time.perf_counter() - began
        return dataclasses.replace(rollout, final_states=final_states, extras={})

    @torch.no_grad()
    def preview(self, steps: int) -> torch.Tensor:
        """Play some steps without keeping them, and return the network's inputs after them."""
        self._start()
        for _ in range(steps):
            states, actions, env_actions = self.actor.engine.step()
            self._step(env_actions, states, actions)
        return self.policy.network_inputs(self.actor.engine.step()[0])

    def take_metrics(self) -> dict[str, float]:
        """What happened in the envs since the last call."""
        metrics = self.scores.take_episodes().metrics("train", self.config.env.score_range)
        metrics |= self.scores.take_info() | {
            "diagnostics/stuck": self._stuck_count,
            "speed/env_seconds": self._env_seconds,
            "speed/acting_seconds": self._seconds - self._env_seconds,
        }
        self._stuck_count = 0
        self._seconds = self._env_seconds = 0.0
        return metrics

    def _start(self) -> None:
        """Get the actor ready, and start an episode in every env unless some are under way."""
        if not self._playing:
            observations = self.envs.reset(self._seed)
            self._seed += self.envs.num_envs
            self._playing = True
            if not is_finite(observations):
                check({"observation": observations}, self.env_steps, "the envs' reset")
            self._live = arrays.per_env(observations, True)  # not waiting for a reset step
            self._lives = arrays.per_env(observations, 0.0)
            self._stuck = StuckDetector(observations, self.config.env.stuck.patience)
            self.scores.abandon(self._live)
            self.actor.receive(observations, self._live, self._live)
        self.actor.prepare()

    def _step(self, env_actions: torch.Tensor, states: torch.Tensor, actions: torch.Tensor) -> Step:
        """Step the envs, check what they return, and hand it to the actor."""
        self.env_steps += self._live
        played = env_actions.clone() if self.envs.device else env_actions.cpu().numpy()
        if not is_finite(played):
            check(self._decision(states, actions), self.env_steps, "collection")
        began = time.perf_counter()
        step = self.envs.step(played)
        self._env_seconds += time.perf_counter() - began
        became_stuck = self._stuck.update(step.observations, step.started | step.ended)
        if became_stuck.any():
            step = self._handle_stuck(step, became_stuck)
        check_step(step, self.env_steps, "collection", lambda: self._decision(states, actions))
        if self.envs.idles:
            self._live = step.started | ~step.ended
        self.actor.receive(step.observations, step.started, self._live)
        return step

    def _decision(self, states: torch.Tensor, actions: torch.Tensor) -> dict[str, Any]:
        """What led to the current step, for the NaN report."""
        output = self.actor.network.checked_output(states)
        return {
            "state": states,
            "action": actions,
            "old log-probability": output.distribution.log_prob(actions),
            "value": output.value,
        }

    def _handle_stuck(self, step: Step, stuck: Array) -> Step:
        self._stuck_count += int(stuck.sum())
        if self.config.env.stuck.action == "truncate":
            observations = arrays.copy(step.observations)
            observations[stuck] = self.envs.restart(stuck)
            self._stuck.restart(observations, stuck)
            truncated, started = step.truncated | stuck, step.started | stuck
            return dataclasses.replace(
                step, observations=observations, truncated=truncated, started=started
            )
        if not self._warned_of_stuck:
            self._warned_of_stuck = True
            env = stuck.tolist().index(True)
            warn(
                f"The observation of env {env} has not changed for {self._stuck.patience} steps, "
                f"up to its step {int(self.env_steps[env])}. Further cases are only counted, in "
                "diagnostics/stuck. To end such episodes, set env.stuck.action=truncate; if "
                "standing still is normal here, raise env.stuck.patience."
            )
        return step

    def _terminations(self, step: Step) -> Array:
        """Where the return stops for learning. A lost life stops it while the game goes on."""
        if not self.config.env.terminal_on_life_loss:
            return step.terminated
        if LIVES_KEY not in step.info:
            raise PPOError(f"env.terminal_on_life_loss needs info[{LIVES_KEY!r}] from the env.")
        lost = step.info[LIVES_KEY] < self._lives
        self._lives = step.info[LIVES_KEY] * ~step.ended
        return step.terminated | lost

    def _final_states(self, rollout: Rollout, observations: list[Array]) -> torch.Tensor:
        before = rollout.states[rollout.ended.to(rollout.timeline.device)]
        if not observations:
            return before
        frames = self.policy.to_frames(arrays.namespace(observations[0]).concatenate(observations))
        return push_frame(before, self.policy.to_states(frames[:, None].to(before.device))[:, 0])

    def _allocate(self) -> Rollout:
        shape = (self.config.ppo.rollout_steps, self.envs.num_envs)
        frames, states = self.actor.frames, self.actor.peek()
        timeline = states.new_zeros((shape[0] + 1, *states.shape))
        observations = timeline[:-1, :, -1]  # a view, unless states differ from raw frames
        if self.policy.normalizer is not None or frames.dtype != states.dtype:
            observations = frames.new_empty(observations.shape)
        if isinstance(self.envs.action_space, spaces.Discrete):
            actions = frames.new_empty(shape, dtype=torch.int64)
        else:
            size = spaces.flatdim(self.envs.action_space)
            actions = frames.new_empty((*shape, size), dtype=torch.float32)
        flags = torch.empty(shape, dtype=torch.bool, device=self.envs.device)
        return Rollout(
            observations=observations,
            timeline=timeline,
            actions=actions,
            rewards=torch.empty_like(flags, dtype=torch.float32),
            terminated=torch.empty_like(flags),
            truncated=torch.empty_like(flags),
            valid=flags,
            steps=torch.empty_like(flags, dtype=torch.int64),
            final_states=states[:0],
        )


def _same(tensor: torch.Tensor) -> Any:
    return tensor
