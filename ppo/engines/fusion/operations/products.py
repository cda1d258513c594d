"""Matrix products."""

from ppo.engines.fusion.emitter import Emitter
from ppo.engines.fusion.operations.table import Call, LeaveToTorch, lowers
from ppo.engines.fusion.statements import View

# If even the shortest and the middle one of a product's three sizes reach these, torch is faster.
_LARGE_SHORTEST, _LARGE_MIDDLE = 256, 512


def _leave_large_to_torch(left: View, right: View) -> None:
    shortest, middle, _ = sorted([*left.shape[-2:], right.shape[-1]])
    if shortest >= _LARGE_SHORTEST and middle >= _LARGE_MIDDLE:
        raise LeaveToTorch


@lowers("mm", "bmm")
def _product(code: Emitter, call: Call) -> None:
    _leave_large_to_torch(call.self, call.mat2)
    code.copy(call.result, 0)
    code.add_product(call.result, call.self, call.mat2)


@lowers("addmm", "baddbmm")
def _product_with_bias(code: Emitter, call: Call) -> None:
    left, right = call.mat1 or call.batch1, call.mat2 or call.batch2
    if call.alpha != 1 or call.beta != 1 or call.in_place:
        raise LeaveToTorch
    _leave_large_to_torch(left, right)
    code.copy(call.result, call.self)
    code.add_product(call.result, left, right)


@lowers("mv")
def _matrix_times_vector(code: Emitter, call: Call) -> None:
    code.copy(call.result, 0)
    code.add_product(call.result.unsqueeze(1), call.self, call.vec.unsqueeze(1))


@lowers("dot")
def _dot(code: Emitter, call: Call) -> None:
    code.copy(call.result, 0)
    code.accumulate(call.result, "sum", "{x} * {y}", x=call.self, y=call.tensor)
