"""A quick way to see that a step's Python still does the same thing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_SIMPLE, _SEQUENCES = {int, float, bool, str, type(None)}, (tuple, list)


class _Outliner(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self._made: dict[int, tuple[int, Any]] = {}  # id -> its number, and itself to keep the id

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.calls.append(
            (func, self._describe(args), kwargs and self._describe([*kwargs.items()]))
        )
        result = func(*args, **kwargs)
        for each in result if isinstance(result, _SEQUENCES) else [result]:
            if isinstance(each, torch.Tensor):
                self._made.setdefault(id(each), (len(self._made), each))
        return result

    def _describe(self, value: Any) -> Any:
        if type(value) in _SIMPLE:
            return value
        if isinstance(value, torch.Tensor):
            made = self._made.get(id(value))
            return (value.data_ptr(), value.shape, value.stride()) if made is None else (made[0],)
        if isinstance(value, _SEQUENCES):
            return [self._describe(each) for each in value]
        if isinstance(value, slice):
            return slice, self._describe((value.start, value.stop, value.step))
        return value.tolist() if isinstance(value, np.ndarray) else value


def outline(step: Callable[[], Any]) -> list[Any]:
    """The torch functions that `step` calls, with their Python arguments and outside tensors.

    It costs a fraction of a Recording, but cannot undo a write or see into a wrapped NumPy array.
    """
    outliner = _Outliner()
    with outliner:
        step()
    return outliner.calls
