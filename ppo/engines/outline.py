"""A quick way to see that a step's Python still does the same thing.

An outline lists the torch functions that the step calls, with their Python arguments and outside
tensors. It costs a fraction of a Recording, since it sees fewer calls and skips the backward pass.
That pass follows from the forward one, unless it holds hooks or custom functions; a step with
those has no outline.
"""

import sys
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from ppo.engines.kind import Step
from ppo.engines.recording import Recording
from ppo.engines.snapshot import is_users
from ppo.errors import warn
from ppo.system.torch_compat import has_gradient_hooks

Outline = list[Any]

_SIMPLE, _SEQUENCES = {int, float, bool, str, type(None), torch.dtype}, (tuple, list)
# Through these, code can act in a backward pass.
_OPAQUE = {
    torch.Tensor.register_hook,
    torch.Tensor.backward,
    torch.autograd.backward,
    torch.Tensor.grad_fn.__get__,  # type: ignore[union-attr]
}


class _Stop(BaseException):
    """Ends the step early. It is no Exception, so that the step's own handlers let it pass."""


class _Finished(_Stop):
    """Ends the step early because nothing in the rest of it can change."""


def can_outline() -> bool:
    """Return whether this torch shows a tensor's hooks, and warn if it does not."""
    try:
        tensor = torch.zeros((), requires_grad=True)
        before = has_gradient_hooks(tensor)
        tensor.register_hook(torch.neg)  # type: ignore[no-untyped-call]
        if has_gradient_hooks(tensor) and not before:
            return True
    except Exception:  # a private attribute may fail in any way
        pass
    warn(f"torch {torch.__version__} hides a tensor's hooks. Using a slower check for changes.")
    return False


def take_outline(
    step: Step, recording: Recording, expected: Outline | None = None
) -> Outline | None:
    """Run a recorded step, and return its outline; None if it has none, or not the expected one.

    It stops before the first unexpected call, so it writes only to tensors that the recording
    writes to. The caller must put those back.
    """
    outliner = _Outliner(recording, expected)
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("they are opaque"), outliner:
            outliner.calls.append(outliner.describe(step()))
    except _Finished:
        pass
    except (_Stop, Exception):  # a Recording will meet the same error, and explain it
        return None
    return outliner.calls if expected is None or outliner.calls == expected else None


class _Outliner(TorchFunctionMode):
    def __init__(self, recording: Recording, expected: Outline | None) -> None:
        super().__init__()
        self.calls: Outline = []
        self._storages = recording.outside_storages
        self._expected = None if expected is None else iter(expected)
        self._made: dict[int, Any] = {}  # the description of each result, by its id
        self._alive: list[torch.Tensor] = []  # so that no id is used twice

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = self._made
        # The usual cases are written out, since this runs for every call.
        arguments = [a if type(a) in _SIMPLE else made.get(id(a)) or self.describe(a) for a in args]
        call = (func, arguments, self.describe([*kwargs.items()]) if kwargs else None)
        if func in _OPAQUE or (self._expected is not None and call != next(self._expected, None)):
            raise _Stop
        self.calls.append(call)
        if func is torch.autograd.grad:
            result = self._gradients(*args, **kwargs)
        else:
            result = func(*args, **kwargs) if kwargs else func(*args)
        for tensor in result if isinstance(result, _SEQUENCES) else (result,):
            if isinstance(tensor, torch.Tensor):
                # The last two show autocast and the gradient mode.
                made[id(tensor)] = (len(self._alive), tensor.dtype, tensor.requires_grad)
                self._alive.append(tensor)
        return result

    def describe(self, value: Any) -> Any:
        """Return a value in a form that is equal in two calls which do the same."""
        if type(value) in _SIMPLE:
            return value
        if isinstance(value, torch.Tensor):
            if id(value) in self._made:
                return self._made[id(value)]
            if value.untyped_storage() not in self._storages:  # such as a wrapped NumPy array
                raise _Stop
            return value.data_ptr(), value.shape, value.stride(), value.dtype, value.requires_grad
        if isinstance(value, _SEQUENCES):
            return [self.describe(item) for item in value]
        if isinstance(value, slice):
            return slice, self.describe((value.start, value.stop, value.step))
        return value.tolist() if isinstance(value, np.ndarray) else value

    def _gradients(self, outputs: Any, inputs: Any, **options: Any) -> Any:
        """Stand in for `torch.autograd.grad`, without a backward pass where possible."""
        if _backward_runs_python(outputs):
            raise _Stop
        if not _users_code_is_waiting():
            raise _Finished
        if options.get("create_graph"):
            return torch.autograd.grad(outputs, inputs, **options)
        return tuple(torch.zeros_like(tensor) for tensor in inputs)


def _backward_runs_python(outputs: tuple[torch.Tensor, ...]) -> bool:
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen: set[Any] = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if isinstance(node, BackwardCFunction):
                return True
            if earlier := node.next_functions:
                for parent, _ in earlier:
                    waiting.append(parent)
            elif has_gradient_hooks(node.variable):
                return True
    return False


def _users_code_is_waiting() -> bool:
    """Return whether a function of the user's has called this part of the step, and will go on."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not take_outline.__code__:
        if is_users(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False
