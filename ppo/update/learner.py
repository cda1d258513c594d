"""The guards around an update's gradient steps, which keep them out of the trainer's loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from ppo.config.keys import PPOConfig
from ppo.engines.loop import RowLoop
from ppo.optim.gradient_step import GradientStep
from ppo.optim.learning_rate import LearningRates
from ppo.rollout.buffer import Rollout
from ppo.rollout.minibatches import Batch
from ppo.subclassing.modules import AgentModules
from ppo.system.ranks import Ranks
from ppo.update.progress import Progress
from ppo.update.review import Forward, UpdateReview


@dataclass
class Update:
    """One update under way. `metrics` is filled in when it has ended well."""

    engine: RowLoop
    gradient_step: GradientStep
    # Whether Python has work between epochs. If not, the host never waits for the device there,
    # which is safe because the steps after a halt change nothing.
    per_epoch: bool
    results: list[dict[str, torch.Tensor]] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)

    def step_through(self, minibatches: torch.Tensor) -> None:
        """Take a gradient step on each row of indices, eagerly or in the engine's faster form."""
        self.engine.run_all(minibatches)

    def end_epoch(self) -> bool:
        """Finish an epoch, and return whether the remaining ones can be left out.

        That is so if the KL target or a NaN has halted the update. It needs `per_epoch`.
        """
        if not self.per_epoch:
            return False
        self.results.append(self.engine.take_results())
        return bool(self.gradient_step.halted)


@dataclass
class Learner:
    """Holds what gradient steps need, and makes each update succeed or fail as a whole."""

    engine: RowLoop
    gradient_step: GradientStep
    learning_rates: LearningRates
    modules: AgentModules
    review: UpdateReview
    ranks: Ranks
    progress: Progress

    @contextmanager
    def updating(
        self,
        rollout: Rollout,
        samples: Batch,
        epochs: torch.Tensor,
        forward: Forward,
        settings: PPOConfig,
    ) -> Iterator[Update]:
        """Guard the steps of the block. If one of them or the review fails, all are undone.

        `epochs` holds the sample indices that the block steps on, [epoch, minibatch, sample].
        """
        per_epoch = settings.target_kl is not None or bool(settings.recompute_advantages)
        update = Update(self.engine, self.gradient_step, per_epoch)
        self.modules.add_thawed_parameters(self.gradient_step.optimizer)
        with (
            self.learning_rates.warming_up(self.progress.steps),
            self.gradient_step.transaction([*self.modules.buffers(), *samples.all_estimates]),
        ):
            with self.ranks.stepping():
                self.engine.start(epochs[0, 0])
                try:
                    yield update
                    if not per_epoch:
                        update.results.append(self.engine.take_results())
                finally:
                    self.engine.abandon()
                self.ranks.broadcast_from_rank0(self.modules.shared_tensors())
            update.metrics = self.review(forward, rollout, samples, epochs, update.results)
