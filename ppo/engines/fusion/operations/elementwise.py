"""Operations that compute each element from the same element of their operands."""

import string
from collections.abc import Iterable

import torch

from ppo.engines.fusion.emitter import Emitter, Operand
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers
from ppo.engines.fusion.statements import View

# C formulas over the arguments' names in torch's schema. Functions in capitals are in
# functions.h. Where torch passes a NaN on, so must the formula.
FORMULAS = {
    # Copies and constants.
    "clone": "{self}",
    "_to_copy": "{self}",
    "copy": "{src}",
    "fill": "{value}",
    "scalar_tensor": "{s}",
    **dict.fromkeys(["full", "full_like", "new_full"], "{fill_value}"),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], "1"),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], "0"),
    # Arithmetic.
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "reciprocal": "1 / {self}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "lerp": "LERP({self}, {end}, {weight})",
    "abs": "ABS({self})",
    **dict.fromkeys(["sign", "sgn"], "({self} > 0) - ({self} < 0)"),
    "maximum": "MAX({self}, {other})",
    "minimum": "MIN({self}, {other})",
    "clamp_min": "MAX({self}, {min})",
    "clamp_max": "MIN({self}, {max})",
    "floor": "ROUNDED(floor, {self})",
    "ceil": "ROUNDED(ceil, {self})",
    "trunc": "ROUNDED(trunc, {self})",
    # Functions.
    "sqrt": "SQRT({self})",
    "rsqrt": "1 / SQRT({self})",
    "exp": "EXP({self})",
    "expm1": "EXPM1({self})",
    "log": "LOG({self})",
    "log1p": "LOG1P({self})",
    "log2": "LOG({self}) * ({type})1.4426950408889634",
    "log10": "LOG({self}) * ({type})0.4342944819032518",
    "xlogy": "{self} == 0 && {other} == {other} ? 0 : {self} * LOG({other})",
    "erf": "ERF({self})",
    **{
        name: f"__builtin_{name}({{self}})"
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "atanh")
    },
    "atan2": "__builtin_atan2({self}, {other})",
    # Comparisons and logic.
    "eq": "{self} == {other}",
    "ne": "{self} != {other}",
    "lt": "{self} < {other}",
    "le": "{self} <= {other}",
    "gt": "{self} > {other}",
    "ge": "{self} >= {other}",
    "isnan": "{self} != {self}",
    "isinf": "ABS({self}) == __builtin_inff()",
    "logical_not": "{self} == 0",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "logical_xor": "({self} != 0) ^ ({other} != 0)",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "bitwise_xor": "{self} ^ {other}",
    "where": "SELECT({condition}, {self}, {other})",
    "masked_fill": "SELECT({mask}, {value}, {self})",
    # Activations and their gradients.
    "tanh": "TANH({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid": "SIGMOID({self})",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "relu": "{self} < 0 ? 0 : {self}",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "hardtanh": "MIN(MAX({self}, {min_val}), {max_val})",
    "hardtanh_backward": "{self} <= {min_val} || {self} >= {max_val} ? 0 : {grad_output}",
    "elu": "{scale} * ({self} > 0 ? {self} : {alpha} * EXPM1({self} * {input_scale}))",
    "silu": "{self} * SIGMOID({self})",
    "silu_backward": "{grad_output} * SIGMOID({self}) * (1 + {self} * (1 - SIGMOID({self})))",
    "mish": "{self} * TANH(LOG1P(EXP({self})))",
    "softplus": "{self} * {beta} > {threshold} ? {self} : LOG1P(EXP({self} * {beta})) / {beta}",
    "softplus_backward": (
        "{self} * {beta} > {threshold} ? {grad_output} : {grad_output} * SIGMOID({self} * {beta})"
    ),
    "log_sigmoid_forward": "MIN({self}, 0) - LOG1P(EXP(-ABS({self})))",
    "log_sigmoid_backward": "{grad_output} * SIGMOID(-{self})",
}

# These convert a value straight to the type of their result.
_ONLY_STORE = {"copy", "fill", "masked_fill"}
# The powers that torch computes without `pow`.
_POWERS = {
    0: "1",
    1: "{self}",
    2: "{self} * {self}",
    3: "{self} * {self} * {self}",
    0.5: "SQRT({self})",
    -0.5: "1 / SQRT({self})",
    -1: "1 / {self}",
    -2: "1 / ({self} * {self})",
}
_NORMAL_CDF = "(1 + ERF({self} * ({type})0.7071067811865476)) / 2"
_NORMAL_DENSITY = "EXP(-{self} * {self} / 2) * ({type})0.3989422804014327"


def operands_of(formula: str, call: Call) -> dict[str, Operand]:
    """Return the arguments of a call that a formula names."""
    names = [name for _, name, _, _ in string.Formatter().parse(formula)]
    return {name: call.arguments[name] for name in names if name and name != "type"}


def apply(code: Emitter, call: Call, formula: str) -> None:
    """Set the call's result to a formula over its arguments, in the type that torch computes in."""
    operands, dtype = operands_of(formula, call), call.result.dtype
    # A comparison, or arithmetic in place, may have operands of a wider type than its result.
    if operands and (dtype == torch.bool or call.in_place) and call.name not in _ONLY_STORE:
        common = _common_type(operands.values())
        if common.is_floating_point or not dtype.is_floating_point:
            dtype = common
    code.assign(call.result, formula, dtype, **operands)


def _common_type(operands: Iterable[Operand]) -> torch.dtype:
    """Promote the operands' types as torch does: those with axes count most, and numbers least."""
    samples = [
        torch.empty([1] * min(x.ndim, 1), dtype=x.dtype) if isinstance(x, View) else x
        for x in operands
    ]
    samples.sort(key=lambda sample: -getattr(sample, "ndim", -1))
    common = torch.as_tensor(samples[0])
    for sample in samples[1:]:
        common = common.to(torch.result_type(common, sample))
    return common.dtype


@lowers(*FORMULAS)
def _by_formula(code: Emitter, call: Call) -> None:
    apply(code, call, FORMULAS[call.name])


@lowers("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
def _empty(code: Emitter, call: Call) -> None:
    apply(code, call, "0")


@lowers("div")
def _divide(code: Emitter, call: Call) -> None:
    if call.rounding_mode is not None:
        raise LeaveToTorch
    apply(code, call, "{self} / {other}")


@lowers("pow")
def _power(code: Emitter, call: Call) -> None:
    if not call.result.dtype.is_floating_point:
        raise LeaveToTorch
    apply(code, call, _POWERS.get(call.exponent, "POW({self}, {exponent})"))


@lowers("round")
def _round(code: Emitter, call: Call) -> None:
    if call.decimals:
        raise LeaveToTorch
    apply(code, call, "ROUNDED(rint, {self})")


@lowers("clamp")
def _clamp(code: Emitter, call: Call) -> None:
    formula = "{self}" if call.min is None else "MAX({self}, {min})"
    apply(code, call, formula if call.max is None else f"MIN({formula}, {{max}})")


@lowers("bitwise_not")
def _invert(code: Emitter, call: Call) -> None:
    apply(code, call, "!{self}" if call.result.dtype == torch.bool else "~{self}")


@lowers("nan_to_num")
def _nan_to_num(code: Emitter, call: Call) -> None:
    if not call.result.dtype.is_floating_point:
        raise LeaveToTorch
    largest = torch.finfo(call.result.dtype).max
    code.assign(
        call.result,
        "{x} != {x} ? {nan} : {x} > {largest} ? {high} : {x} < -{largest} ? {low} : {x}",
        x=call.self,
        largest=largest,
        nan=call.nan or 0,
        high=largest if call.posinf is None else call.posinf,
        low=-largest if call.neginf is None else call.neginf,
    )


@lowers("elu_backward")
def _elu_backward(code: Emitter, call: Call) -> None:
    slope = "{input_scale} * {alpha} * {scale} * EXP({self_or_result} * {input_scale})"
    if call.is_result:
        slope = "{input_scale} * ({self_or_result} + {alpha} * {scale})"
    apply(code, call, f"{{grad_output}} * ({{self_or_result}} <= 0 ? {slope} : {{scale}})")


@lowers("gelu")
def _gelu(code: Emitter, call: Call) -> None:
    if call.approximate != "none":
        raise LeaveToTorch
    apply(code, call, f"{{self}} * ({_NORMAL_CDF})")


@lowers("gelu_backward")
def _gelu_backward(code: Emitter, call: Call) -> None:
    if call.approximate != "none":
        raise LeaveToTorch
    apply(code, call, f"{{grad_output}} * ({_NORMAL_CDF} + {{self}} * {_NORMAL_DENSITY})")
