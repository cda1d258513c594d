"""A quick way to see that a step's Python still does the same thing.

An outline lists the torch functions that the step calls, with their Python arguments and outside
tensors. Checking a step against it costs a fraction of a Recording, since nothing is computed:
each call is answered with its old result. The backward pass follows from the forward one, unless
it holds hooks or custom functions; a step with those has no outline.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ppo.engines.kind import StepFunction
from ppo.engines.recording import Recording
from ppo.engines.snapshot import is_users
from ppo.errors import warn
from ppo.system.backward_pass import backward_nodes
from ppo.system.torch_compat import has_gradient_hooks, is_custom_backward

_SIMPLE, _SEQUENCES = {int, float, bool, str, type(None), torch.dtype}, (tuple, list)
# What these return can only matter through the arguments of later calls.
_METADATA = {
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel", "__len__", "data_ptr")),
    torch.Tensor.requires_grad.__get__,  # type: ignore[attr-defined]
}
# Through these, code can act in a backward pass, or depend on one.
_OPAQUE = {
    torch.Tensor.register_hook,
    torch.Tensor.backward,
    torch.autograd.backward,
    torch.Tensor.grad.__get__,  # type: ignore[union-attr]
    torch.Tensor.grad_fn.__get__,  # type: ignore[union-attr]
}


@dataclass
class Outline:
    """The torch calls of one run of a step, and what each returned."""

    storages: set[torch.UntypedStorage]  # of the tensors that existed before the step
    calls: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    weights: list[torch.Tensor] = field(default_factory=list)  # that gradients flow to


class _Stop(BaseException):
    """Ends the step early. It is no Exception, so that the step's own handlers let it pass."""


class _Finished(_Stop):
    """Ends the step early because nothing in the rest of it can change."""


def can_outline() -> bool:
    """Return whether this torch shows the Python in a backward pass, and warn if it does not."""
    for hidden, shows in ("a tensor's hooks", _shows_hooks), ("custom functions", _shows_functions):
        with suppress(Exception):  # a private name may fail in any way
            if shows():
                continue
        warn(f"torch {torch.__version__} hides {hidden}. Using a slower check for changes.")
        return False
    return True


def _shows_hooks() -> bool:
    tensor = torch.zeros((), requires_grad=True)
    before = has_gradient_hooks(tensor)
    tensor.register_hook(torch.neg)
    return has_gradient_hooks(tensor) and not before


def _shows_functions() -> bool:
    class Negate(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
            return -tensor

    with torch.inference_mode(False), torch.enable_grad():
        tensor = torch.zeros((), requires_grad=True)
        custom, built_in = Negate.apply(tensor), -tensor  # type: ignore[no-untyped-call]
    return is_custom_backward(custom.grad_fn) and not is_custom_backward(built_in.grad_fn)


def take_outline(step: StepFunction, recording: Recording) -> Outline | None:
    """Run a recorded step and return its outline, if it has one. The caller undoes its writes."""
    outline = Outline(recording.outside_storages)
    return outline if _run(step, _Taker(outline)) else None


def follows_outline(step: StepFunction, outline: Outline) -> bool:
    """Return whether a step still makes the calls of its outline. No tensor changes."""
    return not any(map(has_gradient_hooks, outline.weights)) and _run(step, _Checker(outline))


def _run(step: StepFunction, outliner: "_Outliner") -> bool:
    try:
        with (
            torch.set_grad_enabled(torch.is_grad_enabled()),  # a stopped step cannot set it back
            torch.autograd.graph.disable_saved_tensors_hooks("they are opaque"),
            outliner,
        ):
            outputs = step()
        outliner.answer((None, outliner.describe(outputs)), tuple, (), {})  # the end of the step
    except _Finished:
        return True
    except (_Stop, Exception):  # a Recording will meet the same error, and explain it
        return False
    return True


class _Outliner(TorchFunctionMode):
    """Describes each torch call, and leaves it to `answer`."""

    def __init__(self, outline: Outline) -> None:
        super().__init__()
        self.outline = outline
        self._made: dict[int, tuple[int, int]] = {}  # by a result's id: its call, and its position
        self._count = 0
        self._devices = {storage.device.type for storage in outline.storages}

    def answer(self, call: Any, func: Any, args: Any, kwargs: Any) -> Any:
        """Return the result of a described call, or raise _Stop."""
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            return func(*args, **(kwargs or {}))
        trace, made = sys.gettrace(), self._made
        sys.settrace(None)  # no user's code runs in here, and tracing would double the time
        try:
            call = [func, torch.is_grad_enabled()]
            for device in self._devices:
                if torch.is_autocast_enabled(device):
                    call.append(torch.get_autocast_dtype(device))
            for argument in args:
                call.append(made.get(id(argument)) or self.describe(argument))
            if kwargs:
                call.append(self.describe([*kwargs.items()]))
            result = self.answer(call, func, args, kwargs or {})
            self._count += 1
            for position, tensor in enumerate(_tensors_in(result)):
                made[id(tensor)] = (self._count, position)  # the outline keeps it alive
            if func is torch.autograd.grad and not _users_code_is_waiting():
                raise _Finished
            return result
        finally:
            sys.settrace(trace)

    def describe(self, value: Any) -> Any:
        """Return a value in a form that is equal in two calls which do the same."""
        if type(value) in _SIMPLE:
            return value
        if isinstance(value, torch.Tensor):
            if id(value) in self._made:
                return self._made[id(value)]
            if value.untyped_storage() not in self.outline.storages:
                raise _Stop  # such as a wrapped NumPy array
            layout = value.data_ptr(), value.shape, value.stride(), value.dtype
            return layout, value.requires_grad, value.is_leaf
        if isinstance(value, _SEQUENCES):
            return [self.describe(item) for item in value]
        if isinstance(value, slice):
            return slice, self.describe((value.start, value.stop, value.step))
        return value.tolist() if isinstance(value, np.ndarray) else value


class _Taker(_Outliner):
    def answer(self, call: Any, func: Any, args: Any, kwargs: Any) -> Any:
        if func in _OPAQUE:
            raise _Stop
        if func is torch.autograd.grad:
            self.outline.weights += _weights_below(args[0])
        result = func(*args, **kwargs)
        self.outline.calls.append(call)
        self.outline.results.append(result)
        return result


class _Checker(_Outliner):
    def answer(self, call: Any, func: Any, args: Any, kwargs: Any) -> Any:
        if call != self.outline.calls[self._count]:
            raise _Stop
        result = self.outline.results[self._count]
        if _tensors_in(result) or (result is None and any(map(_tensors_in, args))):
            return result  # with None, it was a write such as `__setitem__`
        return func(*args, **kwargs)  # it sets a mode, or asks about a tensor's layout


def _tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, _SEQUENCES):
        return [item for item in result if isinstance(item, torch.Tensor)]
    return []


def _weights_below(outputs: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    """Return the leaves of a backward pass, or raise _Stop if that pass would run Python."""
    nodes = backward_nodes(outputs)
    if any(map(is_custom_backward, nodes)):
        raise _Stop
    weights = [node.variable for node in nodes if not node.next_functions]
    if any(map(has_gradient_hooks, weights)):
        raise _Stop
    return weights


def _users_code_is_waiting() -> bool:
    """Return whether a function of the user's has called this part of the step, and will go on."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _run.__code__:
        if is_users(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False
