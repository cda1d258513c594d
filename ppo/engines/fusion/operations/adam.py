"""torch's fused Adam and AdamW."""

from functools import partial

import torch

from ppo.engines.fusion.emitter import Emitter, Operand
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers
from ppo.engines.fusion.statements import View

# FLUSHED turns a subnormal number into 0. The moments of a weight without gradient, such as a dead
# ReLU's, would decay to one and stay there, and arithmetic on those is a hundred times slower.
_MEAN = "SELECT({skip}, {old}, FLUSHED({beta} * {old} + {share} * {g}))"
_SQUARE = "SELECT({skip}, {old}, FLUSHED({beta} * {old} + {share} * {g} * {g}))"
_WEIGHTS = "SELECT({skip}, {w}, {w} * {kept} - {size} * {m} / (SQRT({v}) * {correction} + {eps}))"


@lowers("_fused_adam", "_fused_adamw")
def _adam(code: Emitter, call: Call) -> None:
    if call.amsgrad or call.maximize or not call.in_place:
        raise LeaveToTorch
    skip, decay = call.found_inf or 0, call.weight_decay
    shrinking, penalty = (decay, 0) if call.name == "_fused_adamw" else (0, decay)
    tensors = call.self, call.grads, call.exp_avgs, call.exp_avg_sqs, call.state_steps
    for w, g, mean, square, steps in zip(*tensors, strict=True):
        # What all weights share is worked out once, and so that their loop need not divide by it.
        shared = partial(_scalar, code, w.dtype)
        size = shared("{r} / (1 - POW({beta}, {n}))", r=call.lr, beta=call.beta1, n=steps)
        correction = shared("1 / SQRT(1 - POW({beta}, {n}))", beta=call.beta2, n=steps)
        kept = shared("1 - {rate} * {decay}", rate=call.lr, decay=shrinking)
        if call.grad_scale is not None:
            factor = shared("1 / {scale}", scale=call.grad_scale)
            code.assign(g, "SELECT({skip}, {g}, {g} * {factor})", skip=skip, g=g, factor=factor)
        if penalty:
            g = code.compute("{g} + {penalty} * {w}", w.dtype, g=g, penalty=penalty, w=w)
        for moment, formula, beta in (mean, _MEAN, call.beta1), (square, _SQUARE, call.beta2):
            code.assign(moment, formula, skip=skip, old=moment, beta=beta, share=1 - beta, g=g)
        scalars = {"kept": kept, "size": size, "correction": correction, "eps": call.eps}
        code.assign(w, _WEIGHTS, skip=skip, w=w, m=mean, v=square, **scalars)


def _scalar(code: Emitter, dtype: torch.dtype, formula: str, **operands: Operand) -> View:
    """Return a number that is computed in double precision, and then rounded to `dtype`."""
    result = code.temporary([], dtype)
    code.assign(result, formula, torch.float64, **operands)
    return result
