"""Proximal Policy Optimization (Schulman et al. 2017): collect, estimate advantages, update."""

from collections.abc import Iterable
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias, overload

import torch

from ppo.assembly.agent_spec import agent_class, describe_agent
from ppo.assembly.hardware import using_threads
from ppo.assembly.joining import join_ranks
from ppo.assembly.learning import build_learner
from ppo.assembly.parts import Parts, assemble
from ppo.config import keys
from ppo.config.loading import ConfigSource, Overrides
from ppo.diagnostics.nan_report import DIVERGED
from ppo.envs.access.training_envs import TrainingEnvs
from ppo.envs.making.builder import EnvSource
from ppo.errors import ConfigError, PPOError
from ppo.evaluation.result import Evaluation
from ppo.exporting.writing import ExportOptions
from ppo.optim.adam import get_optimizer
from ppo.policy.network import ActorCritic, Output
from ppo.records.run_log import RunLog
from ppo.rollout.advantages import generalized_advantages, standardize
from ppo.rollout.buffer import Rollout
from ppo.rollout.critics import value_errors
from ppo.rollout.minibatches import Batch
from ppo.rollout.sampling import draw_epochs
from ppo.session import outputs
from ppo.session.fellows import Trainee
from ppo.session.resume import SavedRun, opening_run
from ppo.session.session import Session
from ppo.subclassing import checks, constructor
from ppo.subclassing.attributes import AgentAttributes
from ppo.subclassing.modules import AgentModules
from ppo.subclassing.namespace import (
    Namespace,
    PartView,
    check_methods,
    declare_unsaved,
    yield_to_mixins,
)
from ppo.system.seeding import Stream, derive_seed, seed_everything
from ppo.update.rollbacks import retry_on_nan

Tensor = torch.Tensor


class PPO:
    """Trains a policy on an env. docs/subclassing.md lists what a subclass may override.

    `config` is a path, a shipped config's name, a dict or a Config. `env` stands in for `env.id`:
    a function that builds one env, or a VectorEnv. `eval_env` does the same for evaluation alone.

    In a game with several policies, this agent trains the first, and builds another agent of its
    class for each of the others. `players` has them all.

    Private names here begin with two underscores, which keeps them apart from a subclass's.
    """

    network_class: ClassVar[type[ActorCritic]] = ActorCritic
    Options: TypeAlias = keys.Options
    __arguments: dict[str, Any]  # those that a subclass's constructor adds
    __call: tuple[tuple[Any, ...], dict[str, Any]]  # all its arguments, until it has returned
    __lent_parts: Parts | None = None  # in the agent of a further policy

    def __init__(
        self,
        config: ConfigSource = None,
        env: EnvSource | None = None,
        eval_env: EnvSource | None = None,
    ) -> None:
        parts = self.__lent_parts or assemble(
            describe_agent(type(self), PPO), config, env, eval_env, join_ranks()
        )
        self.config, self.options, self.scheduled = parts.config, parts.options, parts.scheduled
        self.policy, self.device = parts.policy, parts.hardware.device
        self.observation_space = self.policy.observation_space
        self.action_space = self.policy.action_space
        self.run_dir: Path | None = None

        self.__parts, self.__progress, self.__ranks = parts, parts.progress, parts.ranks
        self.__saved_run: SavedRun | None = None
        self.__session: Session | None = None
        self.__samples: Batch
        self.__has_samples = False
        self.__fellows: list[PPO] = []
        # These two look after whatever a subclass puts on `self`.
        namespace, moments = Namespace(self), [*parts.reward_scaler.moments.buffers()]
        is_custom = type(self) is not PPO or self.network.has_own_code
        self.__modules = AgentModules(namespace, self.network, is_custom, moments)
        self.__attributes = AgentAttributes(namespace, self.network, self.__arguments)
        if type(self).__init__ is PPO.__init__:
            self.__finish_construction()

    # The algorithm.

    @overload
    def train(self, steps: None = None) -> Evaluation: ...
    @overload
    def train(self, steps: int) -> None: ...
    def train(self, steps: int | None = None) -> Evaluation | None:
        """Train up to `ppo.total_steps`, close the envs, and return the final policy's test score.

        With `eval.source: none` there is no test, and the result holds no episodes. With `steps`,
        train on for only so many, and leave everything open for another call.
        """
        if self.__lent_parts is not None:
            raise PPOError("All players train together. Call train() on the agent that you built.")
        parts, progress = self.__parts, self.__progress
        session = self.__session = self.__session or Session(
            parts, self.__saved_run, self.close, lambda: self.config.ppo.total_steps
        )
        with parts.hardware.in_use(), session.training(steps):
            if not session.has_begun:
                self.__begin(session, in_pieces=steps is not None)
            rates = self.__learner.learning_rates
            while not session.pieces.is_piece_over:
                session.start_iteration()
                self.on_iteration_start()
                rollout = self.collect()
                self.estimate(rollout)
                metrics = retry_on_nan(self.update, rollout, rates, self.config.ppo, progress)
                self.iteration += 1
                session.measure(rollout, metrics)  # in which a game's further policies learn too
                self.step_schedules(metrics)
                session.evaluate_if_due(metrics)
                self.on_iteration_end(metrics)
                session.record(metrics)
            if session.pieces.is_run_over and session.result is None:
                session.finish(self.evaluate)
                self.on_train_end()
        return session.result if steps is None else None

    def collect(self) -> Rollout:
        """Play `ppo.rollout_steps` in every env, and add values and log-probabilities."""
        source = self.__parts.source
        with using_threads(self.__parts.hardware.acting_threads):
            rollout = source.collect()
        self.steps += sum(self.__ranks.gather(source.steps_in(rollout)))
        rollout = rollout.to(self.device)
        rollout.score(self.__parts.scorer)
        return rollout

    def estimate(self, rollout: Rollout) -> None:
        """Turn a rollout into samples with advantages, which minibatches are drawn from."""
        owner, critics = type(self).__name__, self.__parts.critics
        for name in rollout.critics:
            stream = self.compute_critic_rewards(rollout, name)
            critics.set_rewards(rollout, name, checks.critic_rewards(owner, rollout, name, stream))
        rewards = checks.rewards(owner, rollout, self.compute_rewards(rollout))
        if (limit := self.config.ppo.reward_clip) is not None:
            rewards = rewards.clamp(-limit, limit)
        if self.config.ppo.normalize_rewards:
            rewards = self.__parts.reward_scaler(rewards, rollout.ended, rollout.valid)
        rollout.rewards = rewards
        samples = Batch.from_rollout(rollout, *self.__estimates(rollout), self.config.ppo)
        if self.__has_samples:
            self.__samples.refill(samples)  # in the same tensors, which a fast engine reads
        else:
            self.__samples, self.__has_samples = samples, True

    def update(self, rollout: Rollout) -> dict[str, float]:
        """Take epochs of minibatch steps, and return their metrics. A failed update is undone."""
        if not all(self.__ranks.gather(bool(rollout.valid.any()))):
            return {}  # a one-step rollout in which every env was only being reset
        ppo, samples = self.config.ppo, self.__samples
        with self.__parts.randomness:
            epochs = draw_epochs(rollout.valid, samples.priorities, ppo, self.__ranks)
        with self.__learner.updating(rollout, samples, epochs, self.forward, ppo) as update:
            for epoch, minibatches in enumerate(epochs):
                if epoch > 0 and ppo.recompute_advantages:
                    self.__recompute_advantages(rollout)
                update.step_through(minibatches)  # `minibatch_step` on each, as the engine runs it
                halted = update.end_epoch()
                if halted:
                    break
        return update.metrics

    def minibatch_step(self, indices: Tensor) -> dict[str, Tensor]:
        """Take one gradient step. It uses tensors of fixed shapes, and never reads the device."""
        local = self.objective(indices)
        results = self.__ranks.means(local)  # over the processes, if torchrun has started several
        veto = results["diverged"]
        if self.config.ppo.target_kl is not None:
            veto = veto | (results["update/approx_kl"] > 1.5 * self.config.ppo.target_kl)
        gradient_step = self.__learner.gradient_step
        results["update/gradient_norm"] = gradient_step.step(local["loss/total"], veto)
        return results | {"halted": gradient_step.halted}

    def objective(self, indices: Tensor) -> dict[str, Tensor]:
        """Return the losses of one minibatch, and how far the policy has moved on it."""
        batch = self.__samples.select(indices)
        output = self.forward(batch)
        losses = checks.losses(type(self).__name__, self.losses(batch, output))
        losses = {**self.__parts.critics.losses(batch, output), **losses}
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
        """Run the network on a minibatch, and add the ratio r = pi(a|s) / pi_old(a|s)."""
        output = self.network.checked_output(batch.states, batch.masks, batch.recall)
        output.log_prob = output.distribution.log_prob(batch.actions)
        output.ratio = (output.log_prob - batch.old_log_probs).exp()
        return output

    def step_schedules(self, metrics: dict[str, float]) -> None:
        """Advance the learning rates and the other schedules by one iteration."""
        # A vector env that spends steps on resets needs extra iterations to reach the budget.
        # Schedules sit those out, so that they still end with the run.
        is_due = self.steps // self.config.rollout_size > self.scheduled.iteration
        if is_due and "update/approx_kl" in metrics:  # which is missing if there was no update
            self.__learner.learning_rates.step(metrics["update/approx_kl"])
            self.scheduled.step()
            if "std" in self.scheduled:
                self.network.set_std(self.scheduled["std"])

    def __estimates(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        self.__parts.critics.estimate(rollout)
        result = self.compute_advantages(rollout)
        advantages, returns = checks.estimates(type(self).__name__, rollout, result)
        advantages = self.__parts.critics.combine(advantages, rollout)
        if self.config.ppo.normalize_advantages:
            advantages = standardize(advantages, rollout.valid, self.__ranks)
        return advantages, returns

    def __recompute_advantages(self, rollout: Rollout) -> None:
        revalued = rollout.revalued(self.__parts.scorer)
        # If the weights have blown up, the next step will halt, and its review name the cause.
        if all(self.__ranks.gather(revalued.has_finite_values())):
            self.__samples.renew_estimates(revalued, *self.__estimates(revalued))

    # The objective. Override any of these.

    def losses(self, batch: Batch, output: Output) -> dict[str, Tensor]:
        """Return named scalars. Their sum is minimised, and each is logged as loss/<name>."""
        entropy_term = self.scheduled["entropy_coef"]
        if not self.scheduled.is_zero("entropy_coef"):  # spares a tenth of the step
            entropy_term = entropy_term * self.entropy_loss(batch, output)
        return {
            "policy": self.policy_loss(batch, output),
            "value": self.config.ppo.value_coef * self.value_loss(batch, output),
            "entropy": entropy_term,
        }

    def policy_loss(self, batch: Batch, output: Output) -> Tensor:
        """Return -L^CLIP, where L^CLIP = mean(min(r A, clip(r, 1 - eps, 1 + eps) A))."""
        eps = self.scheduled["clip"]
        unclipped = output.ratio * batch.advantages
        # Where the clipped term is the smaller one it is constant, so it needs no gradient.
        clipped = output.ratio.detach().clamp(1 - eps, 1 + eps) * batch.advantages
        # Not torch.minimum, which would halve the gradient wherever the two are equal.
        return -batch.mean(torch.where(clipped < unclipped, clipped, unclipped))

    def value_loss(self, batch: Batch, output: Output) -> Tensor:
        """Return the mean squared error of the values, clipped if `ppo.value_clip` is set."""
        clip = self.config.ppo.value_clip
        return batch.mean(value_errors(output.value, batch.old_values, batch.returns, clip))

    def entropy_loss(self, batch: Batch, output: Output) -> Tensor:
        """Return minus the policy's mean entropy."""
        return -batch.mean(output.distribution.entropy())

    def compute_rewards(self, rollout: Rollout) -> Tensor:
        """Return the rewards to learn from, [time, env]. Reported returns stay the env's own."""
        return rollout.rewards

    def compute_critic_rewards(self, rollout: Rollout, name: str) -> Tensor:
        """Return the rewards of one of `ppo.critics`, [time, env]: its `info` values, or else 0."""
        if (key := self.config.ppo.critics[name].info_key) is None:
            raise ConfigError(
                "has no info_key, and nothing else supplies it", f"ppo.critics.{name}"
            )
        return rollout.infos[key].masked_fill(rollout.infos[key].isnan(), 0)

    def compute_advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return the advantages (GAE) and the critic's targets, each [time, env]."""
        gamma, gae_lambda = self.__parts.horizon.discounts(self.config.ppo)  # see extend_horizon
        advantages = generalized_advantages(
            rollout.rewards,
            rollout.values,
            rollout.next_values,
            rollout.terminated,
            rollout.truncated,
            gamma,
            gae_lambda,
        )
        return advantages, advantages + rollout.values

    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Return the optimizer for two parameter groups, named "policy" and "value"."""
        policy, value = groups
        return get_optimizer(policy["params"], value["params"], policy["lr"], value["lr"])

    # Hooks.

    def on_train_start(self) -> None:
        """Run before the optimizer is built, which makes it the last place to add modules."""

    def on_iteration_start(self) -> None:
        """Run before each rollout."""

    def on_iteration_end(self, metrics: dict[str, float]) -> None:
        """Run after each update. Whatever is added to `metrics` is logged."""

    def on_train_end(self) -> None:
        """Run after the final test of a run that did not fail."""

    # Using the agent.

    @classmethod
    def resume(cls, run: str | PathLike[str], overrides: Overrides = (), **arguments: Any) -> Self:
        """Return the agent of a run folder, ready to `train` on.

        Its constructor gets the arguments that the run began with, and `arguments` over those.
        """
        with opening_run(run, overrides, join_ranks()) as (config, saved):
            kind = agent_class(cls, config) if cls is PPO else cls
            agent = kind(config, **constructor.restore_arguments(kind, saved.arguments, arguments))
            agent.__saved_run = saved
            agent.__modules.keeps_old_optimizer = saved.keeps_old_optimizer
            try:
                saved.restore_policy(agent.__parts)
            except BaseException:
                agent.close()
                raise
        return agent

    def evaluate(
        self, episodes: int | None = None, *, seed: int | None = None, deterministic: bool = True
    ) -> Evaluation:
        """Score the current policy on test seeds, which never choose `best`."""
        try:
            with self.__parts.hardware.in_use():
                return self.__parts.evaluator.test(episodes, seed, deterministic)
        finally:
            self.__parts.evaluator.close()

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the current policy to a file, for `load_policy`, a command or `run.init_from`."""
        return outputs.save_policy(self.__parts, path)

    def export(
        self,
        path: str | PathLike[str],
        format: str | None = None,
        *,
        opset: int | None = None,
        float32: bool = False,
        player: str | None = None,
    ) -> Path:
        """Write the current policy as one .onnx or .pt2 file, which runs without ppo."""
        return outputs.export(self.__parts, path, format, ExportOptions(opset, float32), player)

    def record_video(
        self, path: str | PathLike[str], *, seed: int | None = None, deterministic: bool = True
    ) -> Path:
        """Write a test episode of the current policy as a .gif file."""
        return outputs.record_video(self.__parts, path, seed, deterministic)

    def stop(self) -> None:
        """End training after this iteration, as if the budget were spent. Call it from a hook."""
        self.__progress.stopping = True

    def close(self) -> None:
        """Close the envs and the run's folder. `train` does it itself, unless it is given steps."""
        try:
            if self.__session is not None:
                self.__session.close()
        finally:
            self.__parts.close_envs()
            if self.__saved_run is not None and self.__saved_run.folder is not None:
                self.__saved_run.folder.release()

    # Handles for hooks. A subclass is free to take these names.
    training_envs: PartView[TrainingEnvs] = PartView("parts.training_envs")
    run_log: PartView[RunLog] = PartView("parts.run_log")
    players: PartView[dict[str, "PPO"]] = PartView("parts.agents")

    @property
    def network(self) -> ActorCritic:
        return self.policy.network

    @property
    def steps(self) -> int:
        """The number of env steps so far, over all envs and ranks."""
        return self.__progress.steps

    @steps.setter
    def steps(self, count: int) -> None:
        self.__progress.steps = count

    @property
    def iteration(self) -> int:
        """The number of finished updates."""
        return self.__progress.iteration

    @iteration.setter
    def iteration(self, count: int) -> None:
        self.__progress.iteration = count

    # Setting up.

    def __init_subclass__(cls, unsaved: Iterable[str] = (), **others: Any) -> None:
        """Take `class Agent(PPO, unsaved=[...])`: the attributes to leave out of checkpoints."""
        super().__init_subclass__(**others)
        declare_unsaved(cls, unsaved)
        yield_to_mixins(cls, PPO)
        constructor.call_after_constructor(cls, PPO, PPO.__finish_construction)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        config = args[0] if args else kwargs.get("config")
        # PPO("x.yaml") is an instance of the subclass that the file names in `agent:`.
        agent = super().__new__(agent_class(cls, config) if cls is PPO else cls)
        agent.__arguments = constructor.name_arguments(type(agent), args[1:], kwargs)
        agent.__call = args, kwargs
        return agent

    def __finish_construction(self) -> None:
        """Build the agent of each further policy, with the arguments that this one was given."""
        self.__attributes.note_constructed()
        (args, kwargs), self.__call = self.__call, ((), {})
        if self.__parts.agents is not None and self.policy.seat is not None:
            self.__parts.agents[self.policy.seat.name] = self
        for parts in self.__parts.fellows:
            fellow = type(self).__new__(type(self), *args, **kwargs)
            fellow.__lent_parts = parts
            type(self).__init__(fellow, *args, **kwargs)
            self.__fellows.append(fellow)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """The optimizer. It is built on first use, so that it has the modules of a subclass."""
        groups = self.__modules.parameter_groups(self.config.initial_learning_rates)
        return self.build_optimizer(groups)

    def __begin(self, session: Session, in_pieces: bool) -> None:
        agents = [self, *self.__fellows]
        for agent in agents:
            agent.__attributes.note_script()
            agent.__modules.runs_users_code |= in_pieces  # between them, a script may do anything
            agent.run_dir = session.run_dir
        session.prepare_start(self.__attributes)
        seed_everything(derive_seed(self.config.run.seed, Stream.GLOBAL) + self.__ranks.rank)
        for agent in agents:
            agent.on_train_start()
            agent.prepare()
        session.begin(*(Trainee(a, a.__parts, a.__learner, a.__attributes) for a in agents))

    def prepare(self) -> None:
        """Build what an update needs. `train` calls it once a subclass's modules all exist."""
        check_methods(self, PPO)
        optimizer = self.optimizer
        self.__modules.complete(optimizer)
        is_our_step = getattr(self.minibatch_step, "__func__", None) is PPO.minibatch_step
        self.__learner = build_learner(
            self.__parts,
            optimizer,
            self.__modules,
            step=self.minibatch_step,
            ends_with_gradient_step=is_our_step,
            can_change=self.__modules.can_change,
            settings=lambda: self.config.ppo.target_kl,
        )
        self.__attributes.note_start()

    # For looking inside, as tests and benchmarks do. A subclass is free to take these names.
    collector: PartView[Any] = PartView("parts.collector")
    evaluator: PartView[Any] = PartView("parts.evaluator")
    hardware: PartView[Any] = PartView("parts.hardware")
    reward_scaler: PartView[Any] = PartView("parts.reward_scaler")
    engine: PartView[Any] = PartView("learner.engine")
    learning_rates: PartView[Any] = PartView("learner.learning_rates")
    samples: PartView[Any] = PartView("samples")
