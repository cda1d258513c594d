"""Proximal Policy Optimization (Schulman et al. 2017): collect, estimate advantages, update."""

from collections.abc import Sequence
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch.nn.functional import mse_loss

from ppo.assembly import parts as assembly
from ppo.assembly.hardware import using_threads
from ppo.config import keys
from ppo.config.loading import ConfigSource
from ppo.diagnostics.nan_report import DIVERGED
from ppo.envs.making.builder import EnvSource
from ppo.evaluation.evaluator import Evaluation
from ppo.optim.adam import get_optimizer
from ppo.optim.flat_adam import gradient_step_for
from ppo.optim.learning_rate import LearningRates
from ppo.optim.scheduled_values import ScheduledValues
from ppo.policy.network import ActorCritic, Output
from ppo.policy.normalizers import RewardScaler
from ppo.rollout.advantages import generalized_advantages, standardize
from ppo.rollout.buffer import Rollout
from ppo.rollout.minibatches import Batch
from ppo.rollout.sampling import draw_epochs
from ppo.session import resume as resuming
from ppo.session.session import Monitor
from ppo.subclassing import checks
from ppo.subclassing.modules import AgentModules
from ppo.system.ranks import TEAM
from ppo.system.seeding import Stream, derive_seed, seed_everything
from ppo.update.review import UpdateReview
from ppo.update.rollbacks import Rollbacks

Tensor = torch.Tensor


class PPO:
    """Trains a policy on a Gymnasium env. docs/subclassing.md lists what a subclass may override.

    `config` is a path, a shipped config's name, a dict or a Config. `env` stands in for `env.id`:
    a function that builds one env, or a VectorEnv. `eval_env` does the same for evaluation alone.
    """

    network_class: ClassVar[type[ActorCritic]] = ActorCritic
    Options = keys.Options

    def __new__(cls, config: ConfigSource = None, *args: Any, **kwargs: Any) -> Self:
        # PPO("x.yaml") is an instance of the subclass that the file names in `agent:`.
        return super().__new__(assembly.agent_class(cls, config) if cls is PPO else cls)

    def __init__(
        self,
        config: ConfigSource = None,
        env: EnvSource | None = None,
        eval_env: EnvSource | None = None,
    ) -> None:
        parts = assembly.assemble(type(self), config, env, eval_env)
        self.config, self.options, self.policy = parts.config, parts.options, parts.policy
        self.hardware, self.device = parts.hardware, parts.hardware.device
        self.observation_space = self.policy.observation_space
        self.action_space = self.policy.action_space
        self.collector, self.evaluator = parts.collector, parts.evaluator
        self.reward_scaler = RewardScaler(self.collector.envs.num_envs, self.config.ppo.gamma)
        self.scheduled = ScheduledValues(self.config, self.options, self.device)
        self._engine_choice = parts.engine
        self.steps = self.iteration = 0
        self.run_dir: Path | None = None
        self.saved_run: resuming.SavedRun | None = None
        self._stopping = False
        self._review, self._rollbacks = UpdateReview(self), Rollbacks(self)
        self.owned = AgentModules(self)

    @classmethod
    def resume(
        cls, run: str | PathLike[str], overrides: Sequence[str] = (), **arguments: Any
    ) -> Self:
        """The agent of a run folder, ready to `train` on. `arguments` go to its constructor."""
        return resuming.resume(cls, run, overrides, arguments)

    @property
    def network(self) -> ActorCritic:
        return self.policy.network

    # The algorithm.

    def train(self) -> Evaluation:
        """Train for `ppo.total_steps`, and return the final policy's test score."""
        with self.hardware.in_use(), Monitor(self) as monitor:
            seed_everything(derive_seed(self.config.run.seed, Stream.TRAINING) + TEAM.rank)
            self.on_train_start()
            self.prepare()
            monitor.begin()
            while self.steps < self.config.ppo.total_steps and not self._stopping:
                self.on_iteration_start()
                rollout = self.collect()
                self.estimate(rollout)
                metrics = self._rollbacks.update(rollout)  # self.update, repeated if allowed
                self.iteration += 1
                monitor.measure(metrics)
                self.step_schedules(metrics)
                monitor.evaluate_if_due(metrics)
                self.on_iteration_end(metrics)
                monitor.record(metrics)
            result = monitor.finish()
            self.on_train_end()
        return result

    def collect(self) -> Rollout:
        """Play `ppo.rollout_steps` in every env, and move the result to the device."""
        with using_threads(self.hardware.acting_threads):
            rollout = self.collector.collect()
        self.steps += sum(TEAM.gather(int(rollout.valid.sum())))
        rollout = rollout.to(self.device)
        rollout.score(self.network)
        return rollout

    def estimate(self, rollout: Rollout) -> None:
        """Turn a rollout into `self.samples`, which minibatches are drawn from."""
        rollout.rewards = checks.rewards(self, rollout, self.compute_rewards(rollout))
        if (limit := self.config.ppo.reward_clip) is not None:
            rollout.rewards = rollout.rewards.clamp(-limit, limit)
        if self.config.ppo.normalize_rewards:
            rollout.rewards = self.reward_scaler(rollout.rewards, rollout.ended, rollout.valid)
        samples = Batch.from_rollout(rollout, *self._estimates(rollout), self.config.ppo)
        self.samples: Batch = getattr(self, "samples", samples)
        self.samples.refill(samples)

    def _estimates(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        advantages, returns = checks.estimates(self, rollout, self.compute_advantages(rollout))
        if self.config.ppo.normalize_advantages:
            advantages = standardize(advantages, rollout.valid)
        return advantages, returns

    def _recompute_advantages(self, rollout: Rollout) -> None:
        revalued = rollout.revalued(self.network)
        # If the weights have blown up, the next step will halt, and its review name the cause.
        if all(TEAM.gather(bool((revalued.values + revalued.next_values).isfinite().all()))):
            for own, new in zip(self.samples.estimates, self._estimates(revalued), strict=True):
                own.copy_(new.flatten())

    def update(self, rollout: Rollout) -> dict[str, float]:
        """Epochs of minibatch steps. An update that fails is undone as a whole."""
        if not all(TEAM.gather(bool(rollout.valid.any()))):
            return {}  # a one-step rollout in which every env was only being reset
        ppo = self.config.ppo
        epochs = draw_epochs(rollout.valid, self.samples.priorities, ppo)
        results = []
        # Steps after a halt change nothing, so the host need not otherwise look between epochs.
        pauses = ppo.target_kl or ppo.recompute_advantages
        with self.descent.transaction([*self.owned.buffers(), *self.samples.estimates]):
            with TEAM.stepping():
                self.engine.start(epochs[0, 0])
                for epoch, minibatches in enumerate(epochs if pauses else [epochs.flatten(0, 1)]):
                    if epoch and ppo.recompute_advantages:
                        self._recompute_advantages(rollout)
                    results.append(self.engine.run(minibatches))
                    if self.descent.halted:
                        break
                TEAM.copy_leaders(self.owned.common_tensors())
            return self._review(rollout, epochs, results)

    def minibatch_step(self, indices: Tensor) -> dict[str, Tensor]:
        """One gradient step. Tensors only, of fixed shapes: nothing here reads the device."""
        own = self.objective(indices)
        results = TEAM.means(own)  # over the processes, if torchrun has started several
        veto = results["diverged"]
        if self.config.ppo.target_kl is not None:
            veto = veto | (results["update/approx_kl"] > 1.5 * self.config.ppo.target_kl)
        results["update/gradient_norm"] = self.descent.step(own["loss/total"], veto)
        return results | {"halted": self.descent.halted}

    def objective(self, indices: Tensor) -> dict[str, Tensor]:
        """The losses of one minibatch, and how far the policy has moved on it."""
        batch = self.samples.select(indices)
        output = self.forward(batch)
        losses = checks.losses(self, self.losses(batch, output))
        with torch.no_grad():
            log_ratio = output.log_prob - batch.old_log_probs
            change = log_ratio.expm1()  # the ratio minus 1
            clipped = change.abs() > self.scheduled["clip"]
            movement = {
                "update/approx_kl": batch.mean(change - log_ratio),  # unbiased, and >= 0
                "update/clip_fraction": batch.mean(clipped.float()),
                "diverged": log_ratio.mean() < -DIVERGED,
            }
        named = {f"loss/{name}": loss for name, loss in losses.items()}
        return named | {"loss/total": reduce(torch.add, losses.values())} | movement

    def forward(self, batch: Batch) -> Output:
        output = self.network.checked_output(batch.states, batch.masks, batch.recall)
        output.log_prob = output.distribution.log_prob(batch.actions)
        output.ratio = (output.log_prob - batch.old_log_probs).exp()
        return output

    def step_schedules(self, metrics: dict[str, float]) -> None:
        # Once per iteration. A vector env that spends steps on resets needs extra iterations to
        # reach the budget; schedules sit those out, so that they still end with the run.
        if self.steps // self.config.rollout_size > self.scheduled.iteration:
            self.learning_rates.step(metrics["update/approx_kl"])
            self.scheduled.step()
            if "std" in self.scheduled:
                self.network.set_std(self.scheduled["std"])

    # The objective. Override any of these.

    def losses(self, batch: Batch, output: Output) -> dict[str, Tensor]:
        """Named scalars. Their sum is minimised, and each is logged as loss/<name>."""
        entropy_term = self.scheduled["entropy_coef"]
        if not self.scheduled.is_zero("entropy_coef"):  # spares a tenth of the step
            entropy_term = entropy_term * self.entropy_loss(batch, output)
        return {
            "policy": self.policy_loss(batch, output),
            "value": self.config.ppo.value_coef * self.value_loss(batch, output),
            "entropy": entropy_term,
        }

    def policy_loss(self, batch: Batch, output: Output) -> Tensor:
        clip = self.scheduled["clip"]
        gain = output.ratio * batch.advantages
        clipped_gain = output.ratio.detach().clamp(1 - clip, 1 + clip) * batch.advantages
        # The minimum of the two. The clipped one wins only where it is flat, so needs no gradient.
        return -batch.mean(torch.where(clipped_gain < gain, clipped_gain, gain))

    def value_loss(self, batch: Batch, output: Output) -> Tensor:
        errors = mse_loss(output.value, batch.returns, reduction="none")
        if (clip := self.config.ppo.value_clip) is not None:
            clipped = output.value.clamp(batch.old_values - clip, batch.old_values + clip)
            errors = torch.max(errors, (clipped - batch.returns) ** 2)
        return batch.mean(errors)

    def entropy_loss(self, batch: Batch, output: Output) -> Tensor:
        return -batch.mean(output.distribution.entropy())

    def compute_rewards(self, rollout: Rollout) -> Tensor:
        """The rewards to learn from, [time, env]. Reported returns stay the env's own."""
        return rollout.rewards

    def compute_advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The advantages, and the returns that the critic learns. Both are [time, env]."""
        advantages = generalized_advantages(
            rollout.rewards,
            rollout.values,
            rollout.next_values,
            rollout.terminated,
            rollout.truncated,
            self.config.ppo.gamma,
            self.config.ppo.gae_lambda,
        )
        return advantages, advantages + rollout.values

    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """`groups` are torch parameter groups named "policy" and "value", with their rates."""
        policy, value = groups
        return get_optimizer(policy["params"], value["params"], policy["lr"], value["lr"])

    # Hooks.

    def on_train_start(self) -> None:
        """The last chance to add modules."""

    def on_iteration_start(self) -> None:
        """Before each rollout."""

    def on_iteration_end(self, metrics: dict[str, float]) -> None:
        """After each update. Whatever is added to `metrics` is logged."""

    def on_train_end(self) -> None:
        """After the final test of a run that did not fail."""

    # Using the agent.

    def evaluate(
        self, episodes: int | None = None, *, seed: int | None = None, deterministic: bool = True
    ) -> Evaluation:
        """Score the current policy on test seeds, which never choose `best`."""
        try:
            with self.hardware.in_use():
                return self.evaluator.test(episodes, seed, deterministic)
        finally:
            self.evaluator.close()

    def stop(self) -> None:
        """From a hook: end training after this iteration, as if the budget were spent."""
        self._stopping = True

    def close(self) -> None:
        """Close the envs. `train` does it itself."""
        self.collector.envs.close()
        self.evaluator.close()
        if self.saved_run is not None and self.saved_run.folder is not None:
            self.saved_run.folder.release()

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """Built on first use, so that it includes the modules that a subclass adds."""
        return self.build_optimizer(self.owned.parameter_groups())

    def prepare(self) -> None:
        """Build what an update needs. `train` calls it once a subclass's modules all exist."""
        self.descent = gradient_step_for(self.optimizer, self.config.ppo.max_grad_norm)
        TEAM.connect(self.device)
        TEAM.copy_leaders(self.owned.common_tensors())
        with self.config.origin.locating():
            self.engine = assembly.minibatch_engine(self, self._engine_choice)
            self.learning_rates = LearningRates(self.config, self.optimizer)
