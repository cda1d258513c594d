"""torch's fused Adam and AdamW."""

import torch

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers


@lowers("_fused_adam", "_fused_adamw")
def _adam(code: Emitter, call: Call) -> None:
    if call.amsgrad or call.maximize or not call.in_place:
        raise LeaveToTorch
    is_decoupled, skip = call.name == "_fused_adamw", call.found_inf or 0
    tensors = call.self, call.grads, call.exp_avgs, call.exp_avg_sqs, call.state_steps
    for weights, gradient, mean, square, count in zip(*tensors, strict=True):
        # What all weights share is worked out once, and so that the loop need not divide by it.
        double, rate = torch.float64, call.lr
        step_size = code.compute(
            "{rate} / (1 - __builtin_pow({beta}, {n}))", double, rate=rate, beta=call.beta1, n=count
        )
        correction = code.compute(
            "1 / SQRT(1 - __builtin_pow({beta}, {n}))", double, beta=call.beta2, n=count
        )
        decay = call.weight_decay
        kept = code.compute("1 - {rate} * {decay}", double, rate=rate, decay=decay * is_decoupled)
        if call.grad_scale is not None:
            factor = code.compute("1 / {scale}", double, scale=call.grad_scale)
            code.assign(gradient, "{skip} ? {g} : {g} * {by}", skip=skip, g=gradient, by=factor)
        if decay and not is_decoupled:
            formula = "{g} + {decay} * {w}"
            gradient = code.compute(formula, weights.dtype, g=gradient, decay=decay, w=weights)

        # The moments of a weight without gradient, such as a dead ReLU's, decay to subnormal
        # numbers and stay there. Arithmetic on those is a hundred times slower, so they become 0.
        for moment, beta, term in (mean, call.beta1, "{g}"), (square, call.beta2, "{g} * {g}"):
            formula = f"{{skip}} ? {{old}} : FLUSHED({{beta}} * {{old}} + {{share}} * {term})"
            code.assign(moment, formula, skip=skip, old=moment, beta=beta, share=1 - beta, g=gradient)
        code.assign(
            weights,
            "{skip} ? {w} : {w} * {kept} - {size} * {m} / (SQRT({v}) * {correction} + {eps})",
            skip=skip,
            w=weights,
            kept=kept,
            size=step_size,
            m=mean,
            v=square,
            correction=correction,
            eps=call.eps,
        )
