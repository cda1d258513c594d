"""Behaviour cloning: making the demonstrated actions likely."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from ppo.errors import ConfigError, NonFiniteError
from ppo.policy.distributions import Beta, Distribution, parts_of
from ppo.policy.heads import GaussianHead
from ppo.policy.memory import RecurrentState
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Policy
from ppo.pretraining.batches import NO_STEP, hold_out, shuffled_sequences, shuffled_steps
from ppo.pretraining.demonstrations import Demonstrations
from ppo.system.seeding import Stream, derive_seed

_USUAL_GRADIENT_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 4000, 10, 200
_MAX_GRAD_NORM = 1.0
_STD_PENALTY = 10.0  # holds a Beta's std within about 5% of `handover.min_std`


class Cloning:
    """Trains a policy on demonstrations, an epoch at a time. The critic's own weights stay."""

    def __init__(self, policy: Policy, data: Demonstrations) -> None:
        self._policy, self._data, self._settings = policy, data, policy.config.pretrain
        self._generator = np.random.default_rng(derive_seed(policy.config.run.seed, Stream.CLONING))
        self._learned, self._held_out = hold_out(
            data.episodes, self._settings.held_out, self._generator
        )
        self.steps_per_epoch = sum(map(len, self._learned))
        usual = _USUAL_GRADIENT_STEPS * self._settings.minibatch_size // self.steps_per_epoch
        self.epochs = self._settings.epochs or min(max(usual, _LEAST_EPOCHS), _MOST_EPOCHS)
        self.total_steps = self.epochs * self.steps_per_epoch
        self.steps_done = 0
        self._weights = _cloned_weights(policy.network)
        self._optimizer = torch.optim.Adam(self._weights, self._settings.learning_rate, fused=True)

    def train_epoch(self, after_minibatch: Callable[[], None]) -> float:
        """Go over the demonstrations once, and return their mean negative log-likelihood."""
        total = 0.0
        with self._policy.network.learning(), torch.enable_grad():
            for nll, penalty in self._losses(self._learned):
                self._descend((nll + penalty).mean())
                total += float(nll.detach().sum())
                self.steps_done += len(nll)
                after_minibatch()
        return total / self.steps_per_epoch

    @torch.no_grad()
    def held_out_loss(self) -> float | None:
        """Return the mean negative log-likelihood of the held-out steps; None without any."""
        if not self._held_out:
            return None
        return float(torch.cat([nll for nll, _ in self._losses(self._held_out)]).mean())

    def _descend(self, loss: torch.Tensor) -> None:
        share_left = 1 - self.steps_done / self.total_steps
        self._optimizer.param_groups[0]["lr"] = self._settings.learning_rate * share_left
        loss.backward(inputs=self._weights)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRAD_NORM)
        if not (loss + norm).isfinite():
            raise NonFiniteError(
                f"Cloning has diverged in epoch {self.steps_done // self.steps_per_epoch + 1}: its "
                "loss or its gradient is not finite. Lower pretrain.learning_rate."
            )
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _losses(self, spans: list[range]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield each minibatch's negative log-likelihoods and penalties, both [step]."""
        network, size = self._policy.network, self._settings.minibatch_size
        if network.memory is None:
            for steps in shuffled_steps(spans, size, self._generator):
                yield self._loss_of(self._decide(steps, None)[0], steps)
            return
        length = self._policy.config.ppo.sequence_length or 1
        begins = torch.zeros(len(self._data), dtype=torch.bool)
        begins[[span.start for span in spans]] = True
        memory = None  # [lane, size], after the last minibatch
        for table in shuffled_sequences(spans, size, length, self._generator):
            is_real = (table != NO_STEP).flatten().to(network.device)
            table = table.clamp(min=0)
            recall = _recall(network.memory.size, memory, ~begins[table].to(network.device))
            distribution, memory = self._decide(table.flatten(), recall)
            nll, penalty = self._loss_of(distribution, table.flatten())
            yield nll[is_real], penalty[is_real]

    def _decide(
        self, steps: torch.Tensor, recall: RecurrentState | None
    ) -> tuple[Distribution, torch.Tensor | None]:
        network, masks = self._policy.network, self._data.masks
        masks = None if masks is None else masks[steps].to(network.device)
        return network.decide(self._data.states(steps, self._policy), masks, recall)

    def _loss_of(
        self, distribution: Distribution, steps: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        nll = -distribution.log_prob(self._data.actions[steps].to(self._policy.network.device))
        penalty, least = torch.zeros_like(nll), self._policy.config.handover.min_std
        for part in parts_of(distribution).values():
            if isinstance(part, Beta) and least:  # whose std, unlike a Gaussian's, cannot be fixed
                shortfall = (math.log(least) - part.std.log()).relu()
                penalty = penalty + _STD_PENALTY * shortfall.square().sum(-1)
        return nll, penalty


def _recall(size: int, carried: torch.Tensor | None, continues: torch.Tensor) -> RecurrentState:
    """Return the memory of [lane, step] sequences, whose first steps go on from `carried`."""
    stored = torch.zeros(*continues.shape, size, device=continues.device)
    if carried is not None:  # which may lack the critic's part
        stored[:, 0, : carried.shape[1]] = carried.detach() * continues[:, :1]
    return RecurrentState(stored.flatten(0, 1), continues)


def _cloned_weights(network: ActorCritic) -> list[torch.Tensor]:
    """Return the weights that cloning trains.

    A Gaussian's std is not among them. On a teacher without noise it would shrink to nothing, and
    leave PPO no way to explore.
    """
    fixed = set(network.value_parameters())
    for head in network.modules():
        if isinstance(head, GaussianHead):
            fixed |= set(head.parameters()) - set(head.mean.parameters())
    weights: list[torch.Tensor] = [
        weight for weight in network.parameters() if weight.requires_grad and weight not in fixed
    ]
    if not weights:
        raise ConfigError("cannot be cloned: the policy's weights are all frozen", "pretrain.data")
    return weights
