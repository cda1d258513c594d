"""Plays the policy in the training envs."""

import dataclasses
import statistics
import time
from contextlib import nullcontext
from typing import Any

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.diagnostics.stuck import StuckDetector
from ppo.engines.choice import EAGER, EngineChoice
from ppo.envs.backend import LIVES_KEY, Backend, NotRestorable, Step
from ppo.errors import PPOError, warn
from ppo.policy.markov import push_frame
from ppo.policy.memory import RecurrentState
from ppo.policy.policy import Policy
from ppo.rollout.actor import Actor, Decision
from ppo.rollout.allocation import allocate_rollout
from ppo.rollout.buffer import Rollout
from ppo.rollout.episodes import Episodes, Scorekeeper
from ppo.rollout.step_check import check, check_masks, check_step, is_finite, report_restarts
from ppo.system.ranks import ONE_PROCESS, Ranks
from ppo.system.seeding import Stream, derive_seed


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
        first: Array = None,
        ranks: Ranks = ONE_PROCESS,
    ) -> None:
        """`first` are the envs' observations, if they have just been reset for this run."""
        self.envs = envs
        self._ranks = ranks
        self.policy = policy
        self.config = config
        device = device or policy.network.device
        self.actor = Actor(policy, envs.num_envs, device, choice, idles=envs.idles, frozen=frozen)
        nothing = torch.zeros(envs.num_envs, device=envs.device)
        like = nothing if envs.device else nothing.numpy()
        self.scores = Scorekeeper(like, config.env.info_keys)
        self.env_steps = arrays.per_env(like, 0)
        self._buffer: Rollout | None = None
        self._seed = first_seed(config, envs, ranks.rank)
        self._first, self._playing = first, False
        self._stuck_count = self._restarts_logged = 0
        self._warned_of_stuck = False
        self._seconds = self._env_seconds = 0.0

    def interrupt(self, seeds_skipped: int = 0) -> None:
        """Give up the episodes under way, because the envs are no longer in them."""
        self._seed = (self._seed + seeds_skipped) % 2**30
        self._first, self._playing = None, False

    def collect(self) -> Rollout:
        normalizer = self.policy.normalizer
        with nullcontext() if normalizer is None else normalizer.pooling(self._ranks):
            return self._collect()

    @torch.no_grad()
    def _collect(self) -> Rollout:
        began = time.perf_counter()
        self._start()
        length = self.config.ppo.rollout_steps
        rollout = self._buffer = self._buffer or allocate_rollout(length, self.actor, self.envs)
        flags = rollout.rewards, rollout.terminated, rollout.truncated, rollout.valid, rollout.steps
        rewards, terminated, truncated, valid, steps = (
            each if self.envs.device else each.numpy() for each in flags
        )
        # NumPy views of the same memory are quicker to write to.
        view = _as_numpy if self.actor.device.type == "cpu" and not self.envs.device else _same
        timeline, raw_actions = view(rollout.timeline), view(rollout.actions)
        observations, frames = arrays.named(rollout.observations), arrays.named(self.actor.frames)
        inputs = [(observations[name], frames[name]) for name in rollout.separate_observations]
        inputs += [] if rollout.masks is None else [(rollout.masks, self.actor.masks)]
        inputs = [(view(record), view(current)) for record, current in inputs]
        last_observations: dict[int, Array] = {}
        previous = None

        for t in range(length):
            decision = self.actor.act()
            timeline[t], raw_actions[t] = view(decision.states), view(decision.actions)
            for record, current in inputs:
                record[t] = current
            if rollout.memory is not None:
                rollout.memory[t] = decision.memory
            valid[t] = self._live
            step = self._step(decision)
            rewards[t], truncated[t], steps[t] = step.rewards, step.truncated, self.env_steps
            terminated[t] = self._terminations(step)
            if step.crashed is not None:  # no transition: those episodes end a step earlier
                valid[t] &= ~step.crashed
                self.scores.abandon(step.crashed)
                if previous is not None:
                    truncated[t - 1] |= step.crashed
                    last_observations[t - 1] = previous.next_observations[
                        terminated[t - 1] | truncated[t - 1]
                    ]
            self.scores.record(step, valid[t])
            if (ended := terminated[t] | step.truncated).any():
                last_observations[t] = step.next_observations[ended]
            previous = step

        rollout.timeline[-1] = self.actor.peek()
        if rollout.memory is not None:
            rollout.memory[-1] = self.actor.remembered()
        final_states = self._final_states(rollout, list(last_observations.values()))
        self._seconds += time.perf_counter() - began
        return dataclasses.replace(rollout, final_states=final_states, extras={})

    @torch.no_grad()
    def preview(self, steps: int) -> Array:
        """Play some steps without keeping them, and return the states after them."""
        self._start()
        for _ in range(steps):
            self._step(self.actor.act())
        return self.actor.act().states

    def take_metrics(self) -> dict[str, float]:
        """What happened in the envs since the last call."""
        counts = self._stuck_count, self.envs.restarts - self._restarts_logged
        own = self.scores.take_episodes(), self.scores.take_info(), *counts
        episodes, infos, stuck, restarts = zip(*self._ranks.gather(own), strict=True)
        metrics = Episodes.joined(episodes).metrics("train", self.config.env.score_range)
        for key in dict.fromkeys(key for info in infos for key in info):
            metrics[key] = statistics.fmean(info[key] for info in infos if key in info)
        metrics |= {
            "diagnostics/stuck": sum(stuck),
            "speed/env_seconds": self._env_seconds,
            "speed/acting_seconds": self._seconds - self._env_seconds,
        }
        if self.config.env.max_restarts:
            metrics["diagnostics/restarts"] = sum(restarts)
        self._stuck_count, self._restarts_logged = 0, self.envs.restarts
        self._seconds = self._env_seconds = 0.0
        return metrics

    def state_dict(self, episodes: bool) -> dict[str, Any]:
        """With `episodes`, also those under way. Call that only between two rollouts."""
        state = {
            "seed": self._seed,
            "env_steps": self.env_steps,
            "scores": self.scores.state_dict(),
        }
        if not (episodes and self._playing):
            return state
        try:
            state["envs"] = self.envs.state_dict()
        except NotRestorable as error:
            return state | {"lost": str(error)}
        own = {"live": self._live, "lives": self._lives, "unchanged": self._stuck.unchanged}
        seen = {"observations": self._observations, "masks": self.envs.masks}
        return state | own | seen | {"actor": self.actor.past()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """NotRestorable leaves the envs in no particular state: `interrupt` after it."""
        if self._seed != state["seed"]:
            self._first, self._seed = None, state["seed"]
        like = self.env_steps = arrays.convert(state["env_steps"], self.env_steps, int)
        self.scores.load_state_dict(state["scores"])
        if "lost" in state:
            raise NotRestorable(state["lost"])
        if "envs" not in state:
            return
        restored, saved = self.envs.load_state_dict(state["envs"]), state["observations"]
        if restored is not None and not arrays.equal(restored, saved):
            raise NotRestorable("the restored envs show other observations than were saved")
        if not arrays.equal(self.envs.masks, state["masks"]):
            raise NotRestorable("the restored envs have other masks than were saved")
        observations = arrays.to_device(saved, self.envs.device) if self.envs.device else saved
        self._begin(observations, arrays.convert(state["live"], like, bool))
        self._lives = arrays.convert(state["lives"], like, float)
        self._stuck.unchanged = arrays.convert(state["unchanged"], like, int)
        for name, tensors in self.actor.past().items():
            arrays.send(state["actor"][name], tensors)

    def _start(self) -> None:
        """Get the actor ready, and start an episode in every env unless some are under way."""
        if not self._playing:
            observations = self.envs.reset(self._seed) if self._first is None else self._first
            self._seed += self.envs.num_envs * self._ranks.size
            if not is_finite(observations):
                check({"observation": observations}, self.env_steps, "the envs' reset")
            self._begin(observations, arrays.per_env(observations, True))
            self.scores.abandon(self._live)
        self.actor.prepare()

    def _begin(self, observations: Array, live: Array) -> None:
        self._first, self._playing = None, True
        self._live = live  # not waiting for a reset step
        self._lives = arrays.per_env(observations, 0.0)
        self._stuck = StuckDetector(observations, self.config.env.stuck.patience)
        self._hand_over(observations, arrays.per_env(observations, True))

    def _step(self, decision: Decision) -> Step:
        """Step the envs, check what they return, and hand it to the actor."""
        self.env_steps += self._live
        played = decision.env_actions
        played = played.clone() if self.envs.device else played.cpu().numpy()
        if not is_finite(played):
            check(self._explain(decision), self.env_steps, "collection")
        began = time.perf_counter()
        step = self.envs.step(played)
        self._env_seconds += time.perf_counter() - began
        became_stuck = self._stuck.update(step.observations, step.started | step.ended)
        if became_stuck.any():
            step = self._handle_stuck(step, became_stuck)
        check_step(step, self.env_steps, "collection", lambda: self._explain(decision))
        if self.envs.idles:
            self._live = step.started | ~step.ended
        self._hand_over(step.observations, step.started)
        return step

    def _hand_over(self, observations: Array, started: Array) -> None:
        self._observations = observations
        report_restarts(self.envs, self.config)
        if (masks := self.envs.masks) is not None:
            check_masks(self.envs, self._live, self.env_steps + 1, "collection")
        self.actor.receive(observations, started, self._live, masks)

    def _explain(self, decision: Decision) -> dict[str, Any]:
        """What led to the current step, for the NaN report."""
        states, actions, _, memory = decision
        recall = None if memory is None else RecurrentState(memory)
        output = self.actor.network.checked_output(states, self.actor.masks, recall)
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
            if step.crashed is not None and step.crashed.all():
                self._lives = 0 * self._lives
                return step.terminated
            raise PPOError(f"env.terminal_on_life_loss needs info[{LIVES_KEY!r}] from the env.")
        lost = step.info[LIVES_KEY] < self._lives
        self._lives = step.info[LIVES_KEY] * ~step.ended
        return step.terminated | lost

    def _final_states(self, rollout: Rollout, observations: list[Array]) -> Array:
        before = rollout.states[rollout.ended.to(self.actor.device)]
        if not observations:
            return before
        frames = self.policy.to_frames(arrays.concatenate(observations)).to(self.actor.device)
        return push_frame(before, self.policy.to_states(frames[:, None])[:, 0])


def first_seed(config: Config, envs: Backend, rank: int) -> int:
    """Over all ranks, the envs get the seeds that they would have in one process."""
    return derive_seed(config.run.seed, Stream.ENVS) + rank * envs.num_envs


def _as_numpy(tensors: Array) -> Array:
    return tensors.numpy()


def _same(tensors: Array) -> Array:
    return tensors
