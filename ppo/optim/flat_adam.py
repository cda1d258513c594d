"""Adam over one flat vector of weights."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.optim import Adam, AdamW, Optimizer

from ppo.errors import PPOError
from ppo.optim.adam_kernel import choose_adam_kernel
from ppo.optim.gradient_step import GradientStep, parameters_in
from ppo.optim.weight_decay import NO_DECAY, WeightDecay
from ppo.system.ranks import ONE_PROCESS, Ranks
from ppo.system.torch_compat import mark_as_stepped

_OPTIONS = ("betas", "eps", "weight_decay", "decoupled_weight_decay")
_STATE = ("exp_avg", "exp_avg_sq", "step")
_GPU_ALIGNMENT = 4  # in floats: the fastest kernels want each weight to begin at 16 bytes


def gradient_step_for(
    optimizer: Optimizer,
    max_grad_norm: float | None,
    ranks: Ranks = ONE_PROCESS,
    decay: WeightDecay = NO_DECAY,
) -> GradientStep:
    """Return a FlatAdam if it can stand in for this optimizer, and else the general step."""
    is_plain_adam = type(optimizer) in (Adam, AdamW) and not any(
        group["amsgrad"] or group["maximize"] for group in optimizer.param_groups
    )
    if is_plain_adam and _fit_one_vector(parameters_in(optimizer)):
        return FlatAdam(optimizer, max_grad_norm, ranks, decay)
    return GradientStep(optimizer, max_grad_norm, ranks, decay)


def _fit_one_vector(parameters: list[torch.Tensor]) -> bool:
    return {(p.dtype, p.device) for p in parameters} == {(torch.float32, parameters[0].device)}


class _Segment(NamedTuple):
    """A stretch of the flat vectors that learns, within one group and with one step count."""

    group: int
    weights: torch.Tensor
    mean: torch.Tensor
    square: torch.Tensor
    steps: torch.Tensor
    decays: torch.Tensor | None  # each weight's strength of decay; None without any


class FlatAdam(GradientStep):
    """Takes the steps of a torch Adam, whose weights and state become views of flat vectors.

    Clipping and Adam are then a few operations for any number of layers, and torch's fused kernel
    skips a halted step on the device. The optimizer still holds the rates and the state.
    """

    obstacle = None

    def __init__(
        self,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        ranks: Ranks = ONE_PROCESS,
        decay: WeightDecay = NO_DECAY,
    ) -> None:
        super().__init__(optimizer, max_grad_norm, ranks, decay)
        self._kernel = choose_adam_kernel()
        self._layout: list[list[int]] = []  # the ids of each group's parameters
        self._arrangements = 0  # how often the segments have changed
        mark_as_stepped(optimizer)
        self._begin()
        # At once, since a kernel's rounding may depend on where in memory the weights lie.
        optimizer.register_load_state_dict_post_hook(self._after_loading)

    def step(self, loss: torch.Tensor, veto: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(loss, self._learning, materialize_grads=True)
        with torch.no_grad():
            slots = []
            for part, (order, padding) in zip(parts, self._learning_slots, strict=True):
                slots.append((part if order is None else part.permute(order)).flatten())
                if padding:
                    slots.append(self._zeros[:padding])
            gradient = torch.cat(slots)
            if self.ranks.size > 1:
                both = self.ranks.mean(torch.cat([gradient, loss.view(1)]))
                gradient, loss = both[:-1], both[-1]
            norm: torch.Tensor = torch.linalg.vector_norm(gradient)
            self._halt_if(veto, loss, norm)
            limit = self.max_grad_norm
            excess = None if limit is None else norm.div(limit).clamp_(min=1)
            skipped = self.halted.float()
            self._counts += self._learns
            pieces = gradient.split_with_sizes(self._segment_sizes)
            for segment, piece in zip(self._segments, pieces, strict=True):
                group = self.optimizer.param_groups[segment.group]
                if segment.decays is not None:
                    rate = self._rates[segment.group] * (1 - skipped)
                    segment.weights.mul_(1 - rate * segment.decays)
                self._kernel(
                    [segment.weights],
                    [piece],
                    [segment.mean],
                    [segment.square],
                    [],
                    [segment.steps],
                    decoupled=group["decoupled_weight_decay"],
                    lr=self._rates[segment.group],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    grad_scale=excess,  # which the kernel divides by
                    found_inf=skipped,
                )
            self._counts.addcmul_(self._learns, skipped, value=-1)
        return norm

    def settings(self) -> Any:
        options = [[group[key] for key in _OPTIONS] for group in self.optimizer.param_groups]
        return super().settings(), options, self._arrangements

    def _after_loading(self, optimizer: Optimizer) -> None:
        self._begin()

    @torch.no_grad()
    def _begin(self) -> list[torch.Tensor]:
        """Take up whatever was done to the optimizer or the weights since the last update."""
        groups, is_new = self.optimizer.param_groups, not self.optimizer.state
        if (layout := [list(map(id, group["params"])) for group in groups]) != self._layout:
            self._allocate()
            self._layout = layout
        for parameter, (weight, *state_views) in zip(self.parameters, self._views, strict=True):
            if parameter.untyped_storage() is not weight.untyped_storage():
                parameter.data = weight.copy_(parameter)
            state = self.optimizer.state[parameter]
            for name, view in zip(_STATE, state_views, strict=True):
                if state.get(name) is not view:
                    state[name] = view.copy_(state[name]) if name in state else view.zero_()
        for rate, group in zip(self._rates, groups, strict=True):
            rate.fill_(group["lr"])
        self._find_segments([0] * len(self.parameters) if is_new else self._counts.tolist())
        return [*self._flat, self._counts]

    def _allocate(self) -> None:
        """Make flat vectors with room for the parameters that the optimizer holds now."""
        parameters = parameters_in(self.optimizer)
        if not _fit_one_vector(parameters):
            raise PPOError(
                "A weight that joined the optimizer during training is not float32, or is on "
                "another device. Give it to the optimizer from the start, in build_optimizer."
            )
        self.parameters = parameters
        first = parameters[0]
        alignment = _GPU_ALIGNMENT if first.is_cuda else 1
        # Each parameter's slot ends with so many zeros, which stay zeros.
        self._paddings = [-parameter.numel() % alignment for parameter in parameters]
        self._zeros = first.new_zeros(alignment)
        sizes = (p.numel() + padding for p, padding in zip(parameters, self._paddings, strict=True))
        self._offsets = [0, *itertools.accumulate(sizes)]
        size = self._offsets[-1]
        self._flat = [first.new_zeros(size) for _ in range(3)]  # the weights and both moments
        self._counts = first.new_zeros(len(parameters))  # the steps that each has taken
        self._rates = [first.new_zeros(()) for _ in self.optimizer.param_groups]
        # The axes of each weight from outermost to innermost, which keeps channels_last as it is.
        self._orders = [None if p.is_contiguous() else p.dim_order() for p in parameters]
        # For each parameter, its weights and then the entries of _STATE, in the flat vectors.
        self._views = list(zip(*map(self._split, self._flat), self._counts, strict=True))
        self._spans: list[tuple[int, int, int]] | None = None
        self._decays = first.new_zeros(size) if self.decay.weights else None
        if self._decays is not None:
            for parameter, view in zip(parameters, self._split(self._decays), strict=True):
                view.fill_(self.decay.strength if parameter in self.decay.weights else 0)

    def _find_segments(self, counts: list[float]) -> None:
        """Divide the weights that learn into the fewest segments, each one call of the kernel."""
        groups = [index for index, members in enumerate(self._layout) for _ in members]
        learns = [parameter.requires_grad for parameter in self.parameters]
        spans, first = [], 0  # (group, first parameter, the one after the last)
        for (group, learning, _), run in itertools.groupby(
            zip(groups, learns, counts, strict=True)
        ):
            end = first + len(list(run))
            if learning:
                spans.append((group, first, end))
            first = end
        if spans == self._spans:
            return
        self._spans = spans
        self._arrangements += 1
        self._learns = self._counts.new_tensor(learns)
        self._learning = list(itertools.compress(self.parameters, learns))
        slots = zip(self._orders, self._paddings, strict=True)
        self._learning_slots = list(itertools.compress(slots, learns))
        self._segments, offsets = [], self._offsets
        for group, first, end in spans:
            span = slice(offsets[first], offsets[end])
            weights, mean, square = (flat[span] for flat in self._flat)
            decays = None if self._decays is None else self._decays[span]
            steps = self._counts[first]
            self._segments.append(_Segment(group, weights, mean, square, steps, decays))
        self._segment_sizes = [len(segment.weights) for segment in self._segments]

    def _split(self, flat: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield each parameter's part of a flat vector, with its shape and memory layout."""
        for start, parameter, order in zip(
            self._offsets[:-1], self.parameters, self._orders, strict=True
        ):
            part = flat[start : start + parameter.numel()]
            axes = order or range(parameter.ndim)
            laid_out = part.view([parameter.shape[axis] for axis in axes])
            yield laid_out.permute([axes.index(axis) for axis in range(parameter.ndim)])
