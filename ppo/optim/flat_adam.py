"""Adam over one flat vector of weights."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Adam, AdamW, Optimizer

from ppo.optim.gradient_step import GradientStep
from ppo.system.ranks import ONE_PROCESS, Ranks

_OPTIONS = ("betas", "eps", "weight_decay", "decoupled_weight_decay")


def gradient_step_for(
    optimizer: Optimizer, max_grad_norm: float | None, ranks: Ranks = ONE_PROCESS
) -> GradientStep:
    groups = optimizer.param_groups
    parameters = [each for group in groups for each in group["params"]]
    flat = (
        type(optimizer) in (Adam, AdamW)
        and not any(group["amsgrad"] or group["maximize"] for group in groups)
        and {(p.dtype, p.device) for p in parameters} == {(torch.float32, parameters[0].device)}
    )
    return (FlatAdam if flat else GradientStep)(optimizer, max_grad_norm, ranks)


class FlatAdam(GradientStep):
    """Takes the steps of a torch Adam, whose weights and state become views of flat vectors.

    Clipping and Adam are then a few operations for any number of layers, and torch's fused kernel
    skips a halted step on the device. The optimizer still holds the rates and the state.
    """

    obstacle = None

    def __init__(
        self, optimizer: Optimizer, max_grad_norm: float | None, ranks: Ranks = ONE_PROCESS
    ) -> None:
        super().__init__(optimizer, max_grad_norm, ranks)
        first, size = self.parameters[0], sum(each.numel() for each in self.parameters)
        self._flat = [first.new_zeros(size) for _ in range(3)]  # the weights and both moments
        self._count, self._one = first.new_zeros(()), first.new_ones(())
        self._rates = [first.new_zeros(()) for _ in optimizer.param_groups]
        # The axes of each weight from outermost to innermost, which keeps channels_last as it is.
        self._orders = [None if p.is_contiguous() else p.dim_order() for p in self.parameters]
        self._slots = list(zip(*map(self._views, self._flat), strict=True))
        self._frozen: list[bool] = []
        optimizer._opt_called = True  # type: ignore[attr-defined]  # or torch's schedulers warn
        self._begin()

    def step(self, loss: torch.Tensor, veto: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(loss, self._learning, self._one, materialize_grads=True)
        with torch.no_grad():
            gradient = torch.cat(
                [
                    (part if order is None else part.permute(order)).flatten()
                    for part, order in zip(parts, self._learning_orders, strict=True)
                ]
            )
            if self.ranks.size > 1:
                both = self.ranks.mean(torch.cat([gradient, loss.view(1)]))
                gradient, loss = both[:-1], both[-1]
            norm: torch.Tensor = torch.linalg.vector_norm(gradient)
            self._halt_if(veto, loss, norm)
            limit = self.max_grad_norm
            excess = None if limit is None else norm.div(limit).clamp_(min=1)
            skipped = self.halted.float()
            self._count += self._one
            pieces = gradient.split_with_sizes(self._segment_sizes)
            for (index, (weights, mean, square)), piece in zip(self._segments, pieces, strict=True):
                group = self.optimizer.param_groups[index]
                kernel = (
                    torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
                )
                kernel(
                    [weights],
                    [piece],
                    [mean],
                    [square],
                    [],
                    [self._count],
                    lr=self._rates[index],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                    grad_scale=excess,  # which the kernel divides by
                    found_inf=skipped,
                )
            self._count -= skipped
        return norm

    def settings(self) -> Any:
        options = [[group[key] for key in _OPTIONS] for group in self.optimizer.param_groups]
        return super().settings(), options, self._frozen

    @torch.no_grad()
    def _begin(self) -> list[torch.Tensor]:
        """Take up whatever was done to the optimizer or the weights since the last update."""
        for parameter, (weight, mean, square) in zip(self.parameters, self._slots, strict=True):
            if parameter.untyped_storage() is not weight.untyped_storage():
                parameter.data = weight.copy_(parameter)
            state = self.optimizer.state[parameter]
            for name, ours in ("step", self._count), ("exp_avg", mean), ("exp_avg_sq", square):
                if state.get(name) is not ours:
                    state[name] = ours.copy_(state[name]) if name in state else ours.zero_()
        for rate, group in zip(self._rates, self.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        if (frozen := [not each.requires_grad for each in self.parameters]) != self._frozen:
            self._frozen = frozen
            self._find_segments()
        return [*self._flat, self._count]

    def _find_segments(self) -> None:
        """The stretches of the flat vectors that belong to one group and are not frozen."""
        self._learning = [each for each in self.parameters if each.requires_grad]
        orders = zip(self._orders, self._frozen, strict=True)
        self._learning_orders = [order for order, frozen in orders if not frozen]
        self._segments: list[tuple[int, list[torch.Tensor]]] = []
        start = 0
        for index, group in enumerate(self.optimizer.param_groups):
            for learns, run in itertools.groupby(group["params"], lambda p: p.requires_grad):
                end = start + sum(each.numel() for each in run)
                if learns:
                    self._segments.append((index, [flat[start:end] for flat in self._flat]))
                start = end
        self._segment_sizes = [len(weights) for _, (weights, *_) in self._segments]

    def _views(self, flat: torch.Tensor) -> Iterator[torch.Tensor]:
        parts = flat.split([each.numel() for each in self.parameters])
        for part, parameter, order in zip(parts, self.parameters, self._orders, strict=True):
            axes = order or range(parameter.ndim)
            laid_out = part.view([parameter.shape[axis] for axis in axes])
            yield laid_out.permute([axes.index(axis) for axis in range(parameter.ndim)])
