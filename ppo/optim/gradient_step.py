"""Gradient steps that can be vetoed on the device, and undone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ppo.optim.weight_decay import NO_DECAY, WeightDecay
from ppo.system.ranks import ONE_PROCESS, Ranks


def parameters_in(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class GradientStep:
    """Runs the backward pass, clips the gradient, and takes the step of any optimizer.

    Once a step is vetoed, or its loss or gradient is not finite, `halted` is set, and that step
    and all later ones change nothing. So the host need not look after every minibatch.
    """

    # Why this step cannot be recorded and replayed; None if it can.
    obstacle: str | None = (
        "only plain Adam and AdamW can be captured on a GPU, over several ranks, or in a "
        "minibatch_step of your own"
    )

    def __init__(
        self,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        ranks: Ranks = ONE_PROCESS,
        decay: WeightDecay = NO_DECAY,
    ) -> None:
        self.ranks, self.decay = ranks, decay
        self.optimizer = optimizer
        self.max_grad_norm = max_grad_norm
        self.parameters = parameters_in(optimizer)
        self.halted = torch.zeros((), dtype=torch.bool, device=self.parameters[0].device)

    def step(self, loss: torch.Tensor, veto: torch.Tensor) -> torch.Tensor:
        """Descend on `loss`, and return the gradient's norm before clipping."""
        self.optimizer.zero_grad()
        loss.backward()
        if self.ranks.size > 1:
            loss = self.ranks.mean(loss.detach())
            for parameter in self.parameters:
                if parameter.requires_grad:
                    local = (
                        torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                    )
                    parameter.grad = self.ranks.mean(local.contiguous())
        norm = nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm or torch.inf)
        self._halt_if(veto, loss, norm)
        if not self.halted:
            self.decay.apply(self.optimizer)
            self.optimizer.step()
        return norm

    def settings(self) -> Any:
        """Return the Python values that a recording of `step` would freeze."""
        return self.max_grad_norm

    @contextmanager
    def transaction(self, buffers: Iterable[torch.Tensor]) -> Iterator[None]:
        """Begin an update. If the block raises, restore weights, buffers and optimizer state.

        It clears `halted`, and takes up the parameters that have joined the optimizer.
        """
        self.halted.zero_()
        tensors = [*self._begin(), *buffers]
        had_state = set(self.optimizer.state)
        saved = [tensor.detach().clone() for tensor in tensors]
        try:
            yield
        except BaseException:
            for tensor, before in zip(tensors, saved, strict=True):
                tensor.detach().copy_(before)
            for parameter in set(self.optimizer.state) - had_state:
                del self.optimizer.state[parameter]
            raise

    def _begin(self) -> list[torch.Tensor]:
        """Get ready for an update, and return the tensors that it changes."""
        self.parameters = parameters_in(self.optimizer)
        entries = [entry for state in self.optimizer.state.values() for entry in state.values()]
        return self.parameters + [entry for entry in entries if torch.is_tensor(entry)]

    def _halt_if(self, veto: torch.Tensor, loss: torch.Tensor, norm: torch.Tensor) -> None:
        total = loss.detach() + norm
        self.halted |= veto | ~(total.abs() < torch.inf)
