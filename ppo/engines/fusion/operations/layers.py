"""Softmax, layer norm and losses: formulas with reductions between them."""

import math

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.elementwise import apply, operands_of
from ppo.engines.fusion.operations.table import Call, lowers

_NO_REDUCTION, _MEAN = 0, 1  # values of a loss's `reduction`; 2 is the sum
_ERROR = "({self} - {target})"
# The loss of one element.
_LOSSES = {
    "mse_loss": f"{_ERROR} * {_ERROR}",
    "huber_loss": (
        f"ABS({_ERROR}) < {{delta}} ? {_ERROR} * {_ERROR} / 2 "
        f": {{delta}} * (ABS({_ERROR}) - {{delta}} / 2)"
    ),
    "smooth_l1_loss": (
        f"ABS({_ERROR}) < {{beta}} ? {_ERROR} * {_ERROR} / 2 / {{beta}} "
        f": ABS({_ERROR}) - {{beta}} / 2"
    ),
}
# Its derivative.
_SLOPES = {
    "mse_loss_backward": f"2 * {_ERROR}",
    "huber_loss_backward": f"MIN(MAX({_ERROR}, -{{delta}}), {{delta}})",
    "smooth_l1_loss_backward": f"MIN(MAX({_ERROR} / {{beta}}, -1), 1)",
}


@lowers(*_LOSSES)
def _loss(code: Emitter, call: Call) -> None:
    formula = _LOSSES[call.name]
    if call.reduction == _NO_REDUCTION:
        apply(code, call, formula)
        return
    terms = code.compute(formula, call.result.dtype, **operands_of(formula, call))
    total = code.reduce("sum", range(terms.ndim), "{x}", terms.dtype, x=terms).with_axes([])
    count = terms.count if call.reduction == _MEAN else 1
    code.assign(call.result, "{total} / {count}", total=total, count=count)


@lowers(*_SLOPES)
def _loss_backward(code: Emitter, call: Call) -> None:
    count = call.self.count if call.reduction == _MEAN else 1
    apply(code, call, f"{_SLOPES[call.name]} * {{grad_output}} / {count}")


@lowers("_softmax", "_log_softmax")
def _softmax(code: Emitter, call: Call) -> None:
    axes, dtype = [call.axis], call.result.dtype
    largest = code.reduce("max", axes, "{x}", dtype, x=call.self)
    shifted = code.compute("{x} - {largest}", dtype, x=call.self, largest=largest)
    powers = code.compute("EXP({x})", dtype, x=shifted)
    total = code.reduce("sum", axes, "{x}", dtype, x=powers)
    if call.name == "_softmax":
        code.assign(call.result, "{x} / {total}", x=powers, total=total)
    else:
        log_total = code.compute("LOG({total})", dtype, total=total)
        code.assign(call.result, "{x} - {log_total}", x=shifted, log_total=log_total)


@lowers("_softmax_backward_data")
def _softmax_backward(code: Emitter, call: Call) -> None:
    g, y = call.grad_output, call.output
    total = code.reduce("sum", [call.dim % max(y.ndim, 1)], "{g} * {y}", y.dtype, g=g, y=y)
    code.assign(call.result, "{y} * ({g} - {total})", g=g, y=y, total=total)


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(code: Emitter, call: Call) -> None:
    g, y = call.grad_output, call.output
    total = code.reduce("sum", [call.dim % max(y.ndim, 1)], "{g}", y.dtype, g=g)
    code.assign(call.result, "{g} - EXP({y}) * {total}", g=g, y=y, total=total)


@lowers("native_layer_norm")
def _layer_norm(code: Emitter, call: Call) -> None:
    x, (result, mean, scale) = call.input, call.results  # the scale is 1 / std
    axes = range(x.ndim - len(call.normalized_shape), x.ndim)
    count = math.prod(call.normalized_shape)
    total = code.reduce("sum", axes, "{x}", x.dtype, x=x)
    code.assign(mean, "{total} / {count}", total=total, count=count)
    squares = code.reduce("sum", axes, "({x} - {mean}) * ({x} - {mean})", x.dtype, x=x, mean=mean)
    formula = "1 / SQRT({squares} / {count} + {eps})"
    code.assign(scale, formula, squares=squares, count=count, eps=call.eps)
    code.assign(
        result,
        "({x} - {mean}) * {scale} * {weight} + {bias}",
        x=x,
        mean=mean,
        scale=scale,
        weight=call.weight or 1,
        bias=call.bias or 0,
    )


@lowers("native_layer_norm_backward")
def _layer_norm_backward(code: Emitter, call: Call) -> None:
    x, scale, (for_input, for_weight, for_bias) = call.input, call.rstd, call.results
    axes = range(x.ndim - len(call.normalized_shape), x.ndim)
    normal = code.compute("({x} - {mean}) * {scale}", x.dtype, x=x, mean=call.mean, scale=scale)
    if for_input is not None:
        g = code.compute("{g} * {weight}", x.dtype, g=call.grad_out, weight=call.weight or 1)
        code.assign(
            for_input,
            "{scale} * ({g} - ({total} + {normal} * {along}) / {count})",
            scale=scale,
            g=g,
            normal=normal,
            total=code.reduce("sum", axes, "{g}", x.dtype, g=g),
            along=code.reduce("sum", axes, "{g} * {normal}", x.dtype, g=g, normal=normal),
            count=math.prod(call.normalized_shape),
        )
    for gradient, factor in (for_weight, normal), (for_bias, 1):
        if gradient is not None:
            code.copy(gradient, 0)
            code.accumulate(gradient, "sum", "{g} * {factor}", g=call.grad_out, factor=factor)
