"""A gradient step for any optimizer, cut in two so that an engine can record the larger half."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from ppo.errors import CaptureError
from ppo.optim.gradient_step import GradientStep
from ppo.optim.weight_decay import NO_DECAY, WeightDecay
from ppo.system.backward_pass import backward_nodes
from ppo.system.torch_compat import has_accumulation_hooks

_NORM_EPSILON = 1e-6  # as in torch's clip_grad_norm_


class SplitStep(GradientStep):
    """Computes and clips the gradient in `step`, and runs the optimizer's own Python in `finish`.

    So nothing between the two may count on the weights having moved. It is for one process. Unless
    `is_recorded()`, it is the ordinary step, and `finish` does nothing.
    """

    obstacle = None

    def __init__(
        self,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        is_recorded: Callable[[], bool],
        decay: WeightDecay = NO_DECAY,
    ) -> None:
        super().__init__(optimizer, max_grad_norm, decay=decay)
        self._is_recorded = is_recorded
        self._gradients: dict[torch.Tensor, torch.Tensor] = {}  # by parameter; `step` fills them
        self._reached: list[torch.Tensor] = []  # the parameters that the loss depends on
        self._begin()

    def step(self, loss: torch.Tensor, veto: torch.Tensor) -> torch.Tensor:
        if not self._is_recorded():
            return super().step(loss, veto)
        # `backward` would run these hooks, and leave gradients for another optimizer to use.
        if any(
            leaf not in self._gradients or has_accumulation_hooks(leaf) for leaf in _leaves(loss)
        ):
            raise CaptureError(
                "its loss reaches a weight that the optimizer does not hold, or one with a "
                "post-accumulate hook"
            )
        learning = [parameter for parameter in self.parameters if parameter.requires_grad]
        parts = torch.autograd.grad(loss, learning, allow_unused=True)
        found = {p: part for p, part in zip(learning, parts, strict=True) if part is not None}
        self._reached = list(found)
        with torch.no_grad():
            gradients = [self._gradients[p].copy_(part) for p, part in found.items()]
            norms = [torch.linalg.vector_norm(gradient) for gradient in gradients]
            norm: torch.Tensor = torch.linalg.vector_norm(torch.stack(norms))
            factor = ((self.max_grad_norm or torch.inf) / (norm + _NORM_EPSILON)).clamp(max=1)
            for gradient in gradients:
                gradient.mul_(factor)
            self._halt_if(veto, loss, norm)
        return norm

    def finish(self) -> None:
        """Let the optimizer take its step, unless the update has halted."""
        if not self._is_recorded() or self.halted:
            return
        for parameter in self.parameters:
            parameter.grad = None
        for parameter in self._reached:
            parameter.grad = self._gradients[parameter].detach()
        self.decay.apply(self.optimizer)
        self.optimizer.step()
        # An optimizer may assign to `.data`, but a recording goes on reading the old memory.
        for parameter, memory in zip(self.parameters, self._weights, strict=True):
            if parameter.data_ptr() != memory.data_ptr():
                parameter.data = memory.copy_(parameter.detach())

    def settings(self) -> Any:
        weights = [
            (p.data_ptr(), p.requires_grad, has_accumulation_hooks(p)) for p in self.parameters
        ]
        return super().settings(), weights

    def _begin(self) -> list[torch.Tensor]:
        changed = super()._begin()
        self._weights = [parameter.detach() for parameter in self.parameters]
        for parameter in self.parameters:
            if parameter not in self._gradients:
                self._gradients[parameter] = torch.zeros_like(parameter)
        return changed


def _leaves(loss: torch.Tensor) -> list[torch.Tensor]:
    """Return the tensors to whose `.grad` a backward pass from `loss` would add."""
    return [node.variable for node in backward_nodes([loss]) if hasattr(node, "variable")]
