"""Operations that torch runs, while the rest of the step is native."""

import torch

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers
from ppo.engines.fusion.statements import Buffer, TorchCall, View

# Stands for the state of torch's generator. Every draw writes to it, so draws keep their order.
GENERATOR = View(Buffer(torch.uint8, 0, torch.UntypedStorage()), (), ())

# Each costs a few microseconds of Python and a copy of its result. None of them may return a
# view, or a tensor whose shape depends on values.
LEFT_TO_TORCH = """
    convolution convolution_backward max_pool2d_with_indices max_pool2d_with_indices_backward
    avg_pool2d avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
    native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
    reflection_pad1d reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward
    upsample_nearest2d upsample_nearest2d_backward
    _weight_norm_interface _weight_norm_interface_backward _prelu_kernel _prelu_kernel_backward
    glu glu_backward hardswish hardswish_backward hardsigmoid hardsigmoid_backward
    _foreach_add _foreach_mul _foreach_lerp _foreach_copy
    var_mean std_mean median prod cumprod logcumsumexp norm vdot trace trace_backward linalg_cross
    _cdist_forward _cdist_backward asinh acosh erfinv bucketize searchsorted isin scatter_reduce
    diag_embed diagonal_backward unfold_backward
    _safe_softmax mish_backward nll_loss_forward nll_loss_backward
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    lgamma digamma polygamma logsumexp logaddexp floor_divide remainder fmod
    cumsum flip repeat sort topk tril triu eye linspace index_put index_copy
    uniform normal bernoulli exponential randint randint_like randperm multinomial native_dropout
    _standard_gamma _standard_gamma_grad
"""


@lowers(*LEFT_TO_TORCH.split())
def _leave_to_torch(code: Emitter, call: Call) -> None:
    raise LeaveToTorch


@lowers("rand", "rand_like", "randn", "randn_like")
def _draw(code: Emitter, call: Call) -> None:
    """Draw in place, which gives the same numbers, and can happen before the native code starts."""
    draw = torch.Tensor.normal_ if call.name.startswith("randn") else torch.Tensor.uniform_
    writes = [call.result, GENERATOR]
    code.statements.append(TorchCall(draw, [call.result], {}, [], [], writes))
