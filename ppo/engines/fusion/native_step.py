"""Calling a compiled step."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_long, c_void_p
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray

from ppo.engines.fusion.memory import MemoryPlan
from ppo.engines.fusion.statements import TorchCall, View

_OUT_OF_RANGE = (
    "An index is out of range for the tensor that it indexes. Set run.engine=eager to see where."
)
_Noise = dict[int, NDArray[Any]]  # by the position of the piece that draws it
_DRAWS = (torch.Tensor.normal_, torch.Tensor.uniform_)
_MOST_BYTES_AHEAD = 2**20  # of noise for a whole series; with more, each call draws its own


class NativeStep:
    """Runs a step's native functions, and any calls of torch between them.

    Every call returns the same tensors, with new values.
    """

    def __init__(
        self,
        library: ctypes.CDLL,
        kernels: ctypes.CDLL,
        pieces: Sequence[str | TorchCall],
        memory: MemoryPlan,
        outputs: Sequence[View],
    ) -> None:
        for name in "outer_products", "dot_products":
            c_void_p.in_dll(library, name).value = ctypes.cast(kernels[name], c_void_p).value
        self._storages = memory.storages
        self._addresses = (c_void_p * len(memory.storages))()
        self._outputs = [memory.tensor(view) for view in outputs]
        self._pieces = [
            partial(library[piece], self._addresses)
            if isinstance(piece, str)
            else _bind(piece, memory)
            for piece in pieces
        ]
        self._noise_buffers = _find_noise_buffers(pieces, memory)
        self._repeat = None  # the native loop, if the whole step is one native function
        if len(pieces) == 1 and isinstance(pieces[0], str):
            repeat = kernels["repeat"]
            copy = c_void_p, c_void_p, c_long
            repeat.argtypes = [c_void_p, c_void_p, c_long, *copy, *copy]
            self._repeat = partial(repeat, library[pieces[0]], self._addresses)

    def __call__(self) -> list[torch.Tensor]:
        self._look_up_addresses()
        for piece in self._pieces:
            if piece():
                raise IndexError(_OUT_OF_RANGE)
        return self._outputs

    def series(self, calls: int) -> Iterator[list[torch.Tensor]]:
        """Draw now what `calls` calls would draw, and return an iterator that makes those calls.

        Between two env steps, torch's kernels would push the env's code out of the CPU's caches.
        """
        buffers = self._noise_buffers
        if buffers is None or calls * sum(x.nbytes for x in buffers.values()) > _MOST_BYTES_AHEAD:
            return iter(())
        noise_per_call: list[_Noise] = [{} for _ in range(calls)]
        for noise in noise_per_call:
            for position, buffer in buffers.items():
                self._pieces[position]()
                noise[position] = buffer.copy()
        return map(partial(self._call_with, buffers), noise_per_call)

    def repeat(self, row: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Run once for each of `rows`, copied into the input `row`. Return the outputs, stacked."""
        (output,) = self._outputs
        results = output.new_empty((rows.shape[0], *output.shape))
        is_alike = rows.dtype == row.dtype and rows.shape[1:] == row.shape and rows.is_cpu
        is_plain = is_alike and row.is_contiguous() and output.is_contiguous()
        if self._repeat is None or not is_plain:
            for values, result in zip(rows, results, strict=True):
                row.copy_(values)
                result.copy_(self()[0])
            return results
        rows = rows.contiguous()
        self._look_up_addresses()
        inputs = rows.data_ptr(), row.data_ptr(), row.nbytes
        outputs = results.data_ptr(), output.data_ptr(), output.nbytes
        if self._repeat(rows.shape[0], *inputs, *outputs):
            raise IndexError(_OUT_OF_RANGE)
        return results

    def _call_with(self, buffers: _Noise, noise: _Noise) -> list[torch.Tensor]:
        """Run once, and copy the given noise into its buffer in place of each draw."""
        self._look_up_addresses()
        for position, piece in enumerate(self._pieces):
            if position in buffers:
                buffers[position][...] = noise[position]
            elif piece():
                raise IndexError(_OUT_OF_RANGE)
        return self._outputs

    def _look_up_addresses(self) -> None:
        """Ask for every address anew, since `share_memory_` or `resize_` can move a storage."""
        self._addresses[:] = [storage.data_ptr() for storage in self._storages]


def _find_noise_buffers(pieces: Sequence[str | TorchCall], memory: MemoryPlan) -> _Noise | None:
    """Return the memory that each piece fills with plain noise, by the piece's position.

    It is None if torch has anything else to do, since that may draw numbers too, or if the
    noise is in bfloat16, which NumPy lacks.
    """
    buffers = {}
    for position, piece in enumerate(pieces):
        if isinstance(piece, TorchCall):
            if piece.function not in _DRAWS or piece.args[0].dtype == torch.bfloat16:
                return None
            buffers[position] = memory.tensor(piece.args[0]).numpy()
    return buffers


def _bind(call: TorchCall, memory: MemoryPlan) -> Callable[[], None]:
    """Return a function that makes a call of torch on the planned memory."""

    def tensors(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [tensors(item) for item in value]
        return memory.tensor(value) if isinstance(value, View) else value

    args, kwargs = tensors(call.args), {name: tensors(x) for name, x in call.kwargs.items()}
    targets = [(index, x) for index, x in enumerate(tensors(call.results)) if x is not None]

    def run() -> None:
        results = call.function(*args, **kwargs)
        for index, target in targets:
            target.copy_(results[index] if isinstance(results, tuple | list) else results)

    return run
