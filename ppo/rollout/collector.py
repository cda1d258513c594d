"""Collecting rollouts, by playing the policy in the training envs."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.config.keys import Config
from ppo.engines.choice import EAGER, EngineChoice
from ppo.envs.backend import Backend, Step
from ppo.policy.memory import RecurrentState
from ppo.policy.policy import Policy
from ppo.rollout.actor import Actor, Decision
from ppo.rollout.base_collector import BaseCollector
from ppo.rollout.buffer import Rollout
from ppo.rollout.episodes import Scorekeeper
from ppo.rollout.horizon import opening_steps
from ppo.rollout.runner import EnvRunner
from ppo.rollout.step_check import steps_per_read
from ppo.rollout.writer import RolloutWriter, allocate_rollout
from ppo.system.ranks import ONE_PROCESS, Ranks
from ppo.system.readback import postponing_reads, read_now
from ppo.system.waiting import Waits


class Collector(BaseCollector):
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
        super().__init__(envs, policy, config, first, ranks, waits)
        device = device or policy.network.device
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

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Play `ppo.rollout_steps` in every env. The result reuses the last rollout's memory."""
        normalizer = self.actor.normalizer
        pooling = nullcontext() if normalizer is None else normalizer.pooling(self._ranks)
        with pooling, self._reseeding.rollout():
            began = time.perf_counter()
            rollout = self._fill_rollout()
            self._seconds += time.perf_counter() - began
        self._count_rewards(rollout)
        return rollout

    @torch.no_grad()
    def preview(self, steps: int) -> Array:
        """Play some steps without keeping them, and return the states after them."""
        self._get_ready(steps + 1)
        for _ in range(steps):
            decision = self.actor.act()
            self._play(decision, partial(self._explain, decision, self.actor.masks))
        return self.actor.act().states

    def steps_in(self, rollout: Rollout) -> int:
        return int(rollout.valid.sum())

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

    def _get_ready(self, steps: int) -> None:
        self.start_episodes()
        self.actor.prepare(steps)

    def _save_past(self) -> dict[str, Any]:
        return {"actor": self.actor.past()}

    def _restore_past(self, state: dict[str, Any]) -> None:
        self._begin_episodes()
        self.actor.load_past(state["actor"])

    def _begin_episodes(self) -> None:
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
