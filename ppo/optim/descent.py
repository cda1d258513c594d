"""Gradient steps that can be vetoed on the device, and undone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.optim import Optimizer


class Descent:
    """Backward pass, gradient clipping and optimizer step.

    Once a step is vetoed, or its loss or gradient is not finite, `halted` is set, and that step
    and all later ones change nothing. So the host need not look after every minibatch.
    """

    def __init__(self, optimizer: Optimizer, max_grad_norm: float | None) -> None:
        self.optimizer = optimizer
        self.max_grad_norm = max_grad_norm
        self.parameters = [each for group in optimizer.param_groups for each in group["params"]]
        self.halted = torch.zeros((), dtype=torch.bool, device=self.parameters[0].device)
        # Fused optimizers skip a step when their `found_inf` tensor is 1 (GradScaler's protocol).
        self._skips_on_device = getattr(optimizer, "_step_supports_amp_scaling", False)

    def step(self, loss: torch.Tensor, veto: torch.Tensor) -> torch.Tensor:
        """Descend on `loss`, and return the gradient's norm before clipping."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward()
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if self.max_grad_norm is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self.max_grad_norm, norm)
        self.halted |= veto | ~(loss.detach() + norm).isfinite()
        if self._skips_on_device:
            self.optimizer.found_inf = self.halted.float()  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not self.halted:
            self.optimizer.step()
        return norm

    @contextmanager
    def transaction(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        """Clear `halted`. If the block raises, restore weights, buffers and optimizer state."""
        self.halted.zero_()
        state = self.optimizer.state
        had_state = set(state)
        tensors = [
            *self.parameters,
            *(buffer for module in modules for buffer in module.buffers()),
            *(each for own in state.values() for each in own.values() if torch.is_tensor(each)),
        ]
        saved = [tensor.detach().clone() for tensor in tensors]
        try:
            yield
        except BaseException:
            for tensor, before in zip(tensors, saved, strict=True):
                tensor.detach().copy_(before)
            for parameter in set(state) - had_state:
                del state[parameter]
            raise
