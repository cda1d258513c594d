"""Plays the policy in the training envs."""

import copy
import dataclasses
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from ppo.config.schema import Config
from ppo.diagnostics.stuck import StuckDetector
from ppo.envs.backend import Backend, Mask, Step
from ppo.errors import warn
from ppo.policy.markov import push_frame, start_stack
from ppo.policy.policy import Policy
from ppo.rollout.buffer import Rollout
from ppo.rollout.episodes import Scorekeeper
from ppo.rollout.step_check import check, check_step, is_finite
from ppo.seeding import Stream, derive_seed


class Collector:
    """Fills a rollout in host memory. Episodes carry on from one rollout to the next.

    With `act_on_host`, a CPU copy of the network picks the actions: for a small network that is
    quicker than a round trip to the GPU at every step. With `frozen`, the normaliser is left alone.
    """

    def __init__(
        self,
        envs: Backend,
        policy: Policy,
        config: Config,
        *,
        act_on_host: bool = False,
        frozen: bool = False,
    ) -> None:
        self.envs = envs
        self.policy = policy
        self.config = config
        self.act_on_host = act_on_host
        self._normalizer = None if frozen else policy.normalizer
        self.scores = Scorekeeper(envs.num_envs, config.env.info_keys)
        self.env_steps = np.zeros(envs.num_envs, np.int64)
        self._buffer: Rollout | None = None
        self._seed = derive_seed(config.run.seed, Stream.ENVS)
        self._playing = False
        self._stuck_count = 0
        self._warned_of_stuck = False

    def interrupt(self) -> None:
        """Give up the episodes under way, because someone else has stepped these envs."""
        self._playing = False

    def start(self) -> None:
        """Start an episode in every env, unless episodes are under way."""
        if self._playing:
            return
        observations = self.envs.reset(self._seed)
        self._seed += self.envs.num_envs
        self._playing = True
        check({"observation": observations}, self.env_steps, "the envs' reset")
        self._live: Mask = np.ones(self.envs.num_envs, bool)  # not waiting for a reset step
        self._stuck = StuckDetector(observations, self.config.env.stuck.patience)
        self.scores.abandon(self._live)
        self._advance(start_stack(self.policy.to_frames(observations), self.policy.markov_length))

    @torch.no_grad()
    def collect(self) -> Rollout:
        self.start()
        network = self.policy.network
        if self.act_on_host:
            network = copy.deepcopy(network).cpu()
        device = network.device
        rollout = self._buffer = self._buffer or self._allocate()
        rewards, valid, steps = (
            rollout.rewards.numpy(),
            rollout.valid.numpy(),
            rollout.steps.numpy(),
        )
        terminated, truncated = rollout.terminated.numpy(), rollout.truncated.numpy()
        final_states = [self.states[:0]]

        for t in range(len(rewards)):
            rollout.timeline[t] = self.states
            rollout.observations[t] = self._stack[:, -1]
            actions = network.distribution(self.states.to(device)).sample().cpu()
            step = self._step(actions)
            rollout.actions[t] = actions
            rewards[t], terminated[t], truncated[t] = step.rewards, step.terminated, step.truncated
            valid[t], steps[t] = self._live, self.env_steps
            self.scores.record(step, self._live)

            if (ended := step.ended).any():
                frames = self.policy.to_frames(step.outcomes[ended])
                final_states.append(
                    self.policy.to_states(push_frame(self._stack[torch.from_numpy(ended)], frames))
                )
            self._follow(step)

        rollout.timeline[-1] = self.states
        return dataclasses.replace(rollout, final_states=torch.cat(final_states), extras={})

    @torch.no_grad()
    def preview(self, steps: int) -> torch.Tensor:
        """Play some steps without keeping them, and return the network's inputs after them."""
        self.start()
        for _ in range(steps):
            self._follow(self._step(self.policy.network.distribution(self.states).sample()))
        return self.policy.network_inputs(self.states)

    def take_metrics(self) -> dict[str, float]:
        """What happened in the envs since the last call."""
        stuck, self._stuck_count = self._stuck_count, 0
        episodes = self.scores.take_episodes().metrics("train", self.config.env.score_range)
        return episodes | self.scores.take_info() | {"diagnostics/stuck": stuck}

    def _step(self, actions: torch.Tensor) -> Step:
        self.env_steps += self._live
        if not is_finite(actions.numpy()):
            check(self._decision(actions), self.env_steps, "collection")
        step = self.envs.step(self.policy.decode(actions))
        became_stuck = self._stuck.update(step.observations, step.started | step.ended)
        if became_stuck.any():
            step = self._handle_stuck(step, became_stuck)
        check_step(step, self.env_steps, "collection", lambda: self._decision(actions))
        return step

    def _decision(self, actions: torch.Tensor) -> dict[str, Any]:
        """What led to the current step, for the NaN report."""
        network = self.policy.network
        output = network.checked_output(self.states.to(network.device))
        return {
            "state": self.states,
            "action": actions,
            "old log-probability": output.distribution.log_prob(actions.to(network.device)),
            "value": output.value,
        }

    def _handle_stuck(self, step: Step, stuck: Mask) -> Step:
        self._stuck_count += int(stuck.sum())
        if self.config.env.stuck.action == "truncate":
            observations: NDArray[Any] = step.observations.copy()
            observations[stuck] = self.envs.restart(stuck)
            self._stuck.restart(observations, stuck)
            truncated, started = step.truncated | stuck, step.started | stuck
            return dataclasses.replace(
                step, observations=observations, truncated=truncated, started=started
            )
        if not self._warned_of_stuck:
            self._warned_of_stuck = True
            env = int(stuck.argmax())
            warn(
                f"The observation of env {env} has not changed for {self._stuck.patience} steps, "
                f"up to its step {self.env_steps[env]}. Further cases are only counted, in "
                "diagnostics/stuck. To end such episodes, set env.stuck.action=truncate; if "
                "standing still is normal here, raise env.stuck.patience."
            )
        return step

    def _follow(self, step: Step) -> None:
        self._live = step.started | ~step.ended
        frames = self.policy.to_frames(step.observations)
        self._advance(push_frame(self._stack, frames, torch.from_numpy(step.started)))

    def _advance(self, stack: torch.Tensor) -> None:
        """Make `stack` the current one. The normaliser sees just the observations acted on."""
        if self._normalizer is not None:
            newest = stack[:, -1]
            self._normalizer.update(
                newest if self._live.all() else newest[torch.from_numpy(self._live)]
            )
        self._stack = stack
        self.states = self.policy.to_states(stack)

    def _allocate(self) -> Rollout:
        shape = (self.config.ppo.rollout_steps, self.envs.num_envs)
        timeline = self.states.new_empty((shape[0] + 1, *self.states.shape))
        observations = timeline[:-1, :, -1]  # a view, unless states differ from raw frames
        if self.policy.normalizer is not None or self._stack.dtype != timeline.dtype:
            observations = torch.empty(observations.shape, dtype=self._stack.dtype)
        if isinstance(self.envs.action_space, spaces.Discrete):
            actions = torch.empty(shape, dtype=torch.int64)
        else:
            actions = torch.empty((*shape, spaces.flatdim(self.envs.action_space)))
        return Rollout(
            observations=observations,
            timeline=timeline,
            actions=actions,
            rewards=torch.empty(shape),
            terminated=torch.empty(shape, dtype=torch.bool),
            truncated=torch.empty(shape, dtype=torch.bool),
            valid=torch.empty(shape, dtype=torch.bool),
            steps=torch.empty(shape, dtype=torch.int64),
            final_states=self.states[:0],
        )
