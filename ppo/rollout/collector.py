"""Collecting rollouts, by playing the policy in the training envs."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.diagnostics.reseeding import ReseedingWatch
from ppo.engines.choice import EAGER, EngineChoice
from ppo.envs.backend import Backend, NotRestorable, Step
from ppo.policy.memory import RecurrentState
from ppo.policy.policy import Policy
from ppo.rollout.actor import Actor, Decision
from ppo.rollout.advantages import transitions_only
from ppo.rollout.buffer import Rollout
from ppo.rollout.episodes import Episodes, Scorekeeper
from ppo.rollout.horizon import opening_steps
from ppo.rollout.runner import EnvRunner
from ppo.rollout.step_check import steps_per_read
from ppo.rollout.writer import RolloutWriter, allocate_rollout
from ppo.system.ranks import ONE_PROCESS, Ranks
from ppo.system.readback import postponing_reads, read_now
from ppo.system.seeding import Stream, derive_seed
from ppo.system.waiting import Waits


class Collector:
    """Fills a rollout on the device that acts. Episodes carry on from one rollout to the next.

    The actor chooses the actions, the runner plays them, and a writer stores both. `first` holds
    the envs' observations if they have just been reset for this run. With `frozen`, the normaliser
    does not learn. Actions are sampled within `randomness`.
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
        randomness: AbstractContextManager[None] | None = None,
        waits: Waits | None = None,
    ) -> None:
        self.envs, self.policy, self.config, self._ranks = envs, policy, config, ranks
        device = device or policy.network.device
        self._waits = waits or Waits()
        self.actor = Actor(
            policy,
            envs.num_envs,
            device,
            choice,
            idles=envs.idles,
            tensor_envs=envs.device is not None,
            frozen=frozen,
            randomness=randomness or nullcontext(),
        )
        zeros = torch.zeros(envs.num_envs, device=envs.device)
        like = zeros if envs.device else zeros.numpy()
        self._runner = EnvRunner(envs, config, like)
        self.scores = Scorekeeper(
            envs.num_envs, config.kept_info_keys, config.critic_info_keys, opening_steps(config.ppo)
        )
        self._buffer: Rollout | None = None
        self._seed = first_seed(config, envs, ranks.rank)  # of the next reset of all envs
        self._first, self._playing = first, False
        self._restarts_logged = 0
        self._reseeding = ReseedingWatch()
        self._last_own_state: dict[str, Any] | None = None  # what the envs' `state_dict`s gave
        self._seconds = 0.0
        self._steps_played = 0  # in each env, of the rollout under way
        self._reward_sum, self._transitions = 0.0, 0  # since the metrics were last taken
        self.longest_episode = 0  # of those that the latest metrics cover

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Play `ppo.rollout_steps` in every env. The result reuses the last rollout's memory."""
        normalizer = self.actor.normalizer
        pooling = nullcontext() if normalizer is None else normalizer.pooling(self._ranks)
        with pooling, self._reseeding.rollout():
            began = time.perf_counter()
            rollout = self._fill_rollout()
            self._seconds += time.perf_counter() - began
        rewards = transitions_only(rollout.rewards, rollout.valid)
        self._reward_sum += float(rewards.sum(dtype=torch.float64))
        self._transitions += len(rewards)
        return rollout

    @torch.no_grad()
    def preview(self, steps: int) -> Array:
        """Play some steps without keeping them, and return the states after them."""
        self._get_ready(steps + 1)
        for _ in range(steps):
            decision = self.actor.act()
            self._play(decision, partial(self._explain, decision, self.actor.masks))
        return self.actor.act().states

    def interrupt(self, seeds_skipped: int = 0) -> None:
        """Give up the episodes under way, because the envs are no longer in them."""
        self._seed = (self._seed + seeds_skipped) % 2**30
        self._first, self._playing = None, False

    def forget_first_reset(self) -> None:
        """Reset the envs again before the first step, because they have been changed since."""
        self._first = None

    def start_episodes(self) -> None:
        """Start an episode in every env, unless some are under way."""
        if self._playing:
            return
        observations = self._first
        if observations is None:
            with self._waits.on(lambda: "waiting for the envs to reset"):
                observations = self.envs.reset(self._seed)
        self.envs.begin_training(self._seed, mid_run=arrays.any_true(self._runner.env_steps > 0))
        self._seed += self.envs.num_envs * self._ranks.size
        self._runner.begin(observations)
        self._begin_playing()
        self.scores.abandon(arrays.to_numpy(self._runner.live))

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Put the envs back after a block that borrows them, as far as a resume could."""
        state = copy.deepcopy(self.state_dict(episodes=True))
        yield
        if not self._playing:
            try:
                self.load_state_dict(state)
            except NotRestorable:
                self.interrupt()

    def take_metrics(self) -> dict[str, float]:
        """Return the metrics of what happened in the envs of all ranks since the last call."""
        runner = self._runner
        new_restarts = self.envs.restarts - self._restarts_logged
        local = self.scores.take_episodes(), self.scores.take_info(), runner.stuck_count
        gathered = self._ranks.gather((*local, new_restarts, self._reward_sum, self._transitions))
        episodes, infos, stuck, restarts, rewards, transitions = zip(*gathered, strict=True)
        finished = Episodes.joined(episodes)
        self.longest_episode = max(finished.lengths, default=0)
        metrics = finished.metrics("train", self.config.env.score_range)
        metrics["train/episodes"] = len(finished.lengths)
        if sum(transitions):
            metrics["train/reward_per_step"] = sum(rewards) / sum(transitions)
        for key in dict.fromkeys(key for info in infos for key in info):
            metrics[key] = statistics.fmean(info[key] for info in infos if key in info)
        metrics |= {
            "diagnostics/stuck": sum(stuck),
            "speed/env_seconds": runner.env_seconds,
            "speed/acting_seconds": self._seconds - runner.env_seconds,
        }
        if self.config.env.max_restarts:
            metrics["diagnostics/restarts"] = sum(restarts)
        runner.stuck_count, self._restarts_logged = 0, self.envs.restarts
        self._seconds = runner.env_seconds = self._reward_sum = 0.0
        self._transitions = 0
        return metrics

    def state_dict(self, episodes: bool) -> dict[str, Any]:
        """Return the seed, counters and scores, and with `episodes` the episodes under way.

        Episodes can be saved only between two rollouts.
        """
        state = {
            "seed": self._seed,
            "env_steps": self._runner.env_steps,
            "scores": self.scores.state_dict(),
        }
        try:
            if episodes and self._playing:
                state |= self._runner.save_episodes() | {"actor": self.actor.past()}
                self._remember_own_state(state["envs"])
                return state
        except NotRestorable as error:
            state["lost"] = str(error)
        # Envs that have failed cannot be asked, so keep what they gave last time.
        return state | {"earlier": self._last_own_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state_dict`, or raise NotRestorable if its episodes cannot be continued.

        The envs are then in no particular state, so the caller must `interrupt`.
        """
        runner = self._runner
        if self._seed != state["seed"]:
            self._first, self._seed = None, state["seed"]
        runner.env_steps = arrays.convert(state["env_steps"], runner.env_steps, int)
        self.scores.load_state_dict(state["scores"])
        if state.get("earlier") is not None:
            self._last_own_state = state["earlier"]
            self.interrupt()
            with suppress(NotRestorable):
                self.envs.load_state_dict(state["earlier"])
        if "lost" in state:
            raise NotRestorable(state["lost"])
        if "envs" in state:
            self._remember_own_state(state["envs"])
            runner.restore_episodes(state)
            self._begin_playing()
            for name, tensors in self.actor.past().items():
                arrays.send(state["actor"][name], tensors)

    def _remember_own_state(self, envs: dict[str, Any]) -> None:
        if any("own" in entry for entry in envs.get("episodes", [])):
            self._last_own_state = envs

    def _fill_rollout(self) -> Rollout:
        length, runner = self.config.ppo.rollout_steps, self._runner
        self._get_ready(length)
        if self._buffer is None:
            self._buffer = allocate_rollout(
                length, self.actor, self.envs, self.config.kept_info_keys
            )
        writer = RolloutWriter(self._buffer, self.actor, self.envs)
        interval = steps_per_read(runner.observations)
        reading = self._reading_late() if self.envs.is_on_gpu else nullcontext()
        with self._waits.on(self._describe_progress), reading:
            for t in range(length):
                self._steps_played = t
                decision, live = self.actor.act(), runner.live
                writer.write_decision(t, decision, live)
                step = self._play(decision, partial(self._explain_stored, t))
                writer.write_outcome(t, step, runner.terminations(step), runner.env_steps)
                step.when_read(self.scores.record, live)
                if (t + 1) % interval == 0:
                    read_now()
        return writer.finish()

    @contextmanager
    def _reading_late(self) -> Iterator[None]:
        """Put off a block's checks. If one fails, the normaliser unlearns the block's steps."""
        normalizer = self.policy.normalizer
        moments = [] if normalizer is None else list(normalizer.buffers())
        before = [moment.clone() for moment in moments]
        try:
            with postponing_reads():
                yield
        except BaseException:
            with suppress(RuntimeError):  # after some errors, every CUDA call raises
                for moment, old in zip(moments, before, strict=True):
                    moment.copy_(old)
            raise

    def _describe_progress(self) -> str:
        played = self._steps_played * self.config.env.num_envs
        return f"collecting a rollout: {played:,} of {self.config.rollout_size:,} env steps"

    def _get_ready(self, steps: int) -> None:
        self.start_episodes()
        self.actor.prepare(steps)

    def _begin_playing(self) -> None:
        self._first, self._playing = None, True
        observations, live = self._runner.observations, self._runner.live
        self.actor.receive(observations, arrays.per_env(observations, True), live, self.envs.masks)

    def _play(self, decision: Decision, explain: Callable[[], dict[str, Any]]) -> Step:
        """Step the envs, and hand what they show next to the actor."""
        step = self._runner.step(decision.env_actions, explain)
        self.actor.receive(step.observations, step.started, self._runner.live, self.envs.masks)
        return step

    def _explain_stored(self, t: int) -> dict[str, Any]:
        """Explain step `t` from the rollout, since the actor may have gone on since."""
        rollout = self._buffer
        assert rollout is not None
        memory, masks = (x if x is None else x[t] for x in (rollout.memory, rollout.masks))
        return self._explain(Decision(rollout.timeline[t], rollout.actions[t], None, memory), masks)

    def _explain(self, decision: Decision, masks: Array) -> dict[str, Any]:
        """Return the quantities that led to a decision, for the NaN report."""
        states, actions, _, memory = decision
        recall = None if memory is None else RecurrentState(memory)
        output = self.actor.network.checked_output(states, masks, recall)
        return {
            "state": states,
            "action": actions,
            "old log-probability": output.distribution.log_prob(actions),
            "value": output.value,
        }


def first_seed(config: Config, envs: Backend, rank: int) -> int:
    """Return the seed of a rank's first env, so that all envs are seeded as in one process."""
    return derive_seed(config.run.seed, Stream.ENVS) + rank * envs.num_envs
