"""CUDA's rules for each of torch's operations, those of the backward pass included."""

import functools

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.emulated_gpu.machine import (
    CpuGenerator,
    device_of,
    is_pinned,
    place_of,
    put,
    tensors_in,
)

aten = torch.ops.aten
CPU = torch.device("cpu")

_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# These check their input or their result on the host, and have no tag that says so.
_READING_UNTAGGED = {
    aten.normal.Tensor_Tensor,
    aten.normal.float_Tensor,
    aten._linalg_check_errors.default,
    aten._linalg_svd.default,
    aten._linalg_eigh.default,
}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKING_NO_HOST_SCALARS = {aten.cat, aten.stack, aten._fused_adam_, aten._fused_adamw_}
_IGNORING_DEVICES = {aten.is_set_to, aten.set_, aten._has_compatible_shallow_copy_type}


class Operations(TorchDispatchMode):
    """Runs each operation on the CPU, and puts its results where CUDA would."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self.calling_for = None  # the GPU for which torch's C++ code is making tensors

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func.overloadpacket in _IGNORING_DEVICES or func.namespace == "c10d":
            return func(*args, **kwargs)
        tensors = tensors_in([args, kwargs])
        places = [place_of(tensor) for tensor in tensors]
        gpus = {place for place in places if place is not None}
        place = next(iter(gpus), None)
        if kwargs.get("device") is not None:
            place = self.machine.place_of_device(kwargs["device"])
            if place is None:
                place = self.calling_for
            if place is not None:
                kwargs["device"] = CPU
        if place is None and not gpus:
            return func(*args, **kwargs)

        if func is aten.copy_.default:
            place = places[0]
            self._check_copy(args[1], place, non_blocking=len(args) > 2 and args[2])
        elif func is aten._to_copy.default:
            self._check_copy(args[0], place, kwargs.get("non_blocking"))
        elif func.overloadpacket in _INDEXING:
            self._check_indexing(func, args)
        elif gpus:
            _check_devices(func, tensors, places)
            if _reads_on_host(func):
                self.machine.sync()
        run = functools.partial(self._run, func, args, kwargs, place)
        result = run()
        for tensor in tensors_in(result):
            put(tensor, place)
        if self.machine.capture is not None and not func.is_view:
            self.machine.capture.add(run, result)
        return result

    def _run(self, func, args, kwargs, place):
        if torch.Tag.nondeterministic_seeded not in func.tags or kwargs.get("generator"):
            return func(*args, **kwargs)
        own, host = self.machine.generators[place], torch.default_generator
        hosts_state = host.get_state()
        host.set_state(CpuGenerator.get_state(own))
        try:
            return func(*args, **kwargs)
        finally:
            CpuGenerator.set_state(own, host.get_state())
            host.set_state(hosts_state)

    def _check_copy(self, source, place, non_blocking):
        is_download = place is None
        is_upload = place_of(source) is None
        if is_download or (is_upload and not (non_blocking and is_pinned(source))):
            self.machine.sync()

    def _check_indexing(self, func, args):
        place = place_of(args[0])
        indices = [index for index in args[1] if index is not None]
        if any(place_of(index) not in (None, place) for index in indices):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor"
            )
        has_mask = any(index.dtype == torch.bool for index in indices)
        if func.overloadpacket is not aten.index:
            values = args[2]
            is_host_scalar = values.numel() == 1 and place_of(values) is None
            if place_of(values) != place and not is_host_scalar:
                raise _mixed(func, [place, place_of(values)])
            if is_host_scalar and has_mask and len(indices) == 1:
                has_mask = False  # torch calls masked_fill_
            elif is_host_scalar:
                self.machine.sync()  # to upload it
        if has_mask or any(place_of(index) is None for index in indices):
            self.machine.sync()


@functools.cache
def _reads_on_host(func):
    return func in _READING_UNTAGGED or not _READING_TAGS.isdisjoint(func.tags)


def _check_devices(func, tensors, places):
    """All tensors must be on one GPU, except that most operations read a scalar from the host."""
    takes_scalars = func.overloadpacket not in _TAKING_NO_HOST_SCALARS
    is_in_place = func.overloadpacket.__name__.endswith("_")
    counted = {
        place
        for tensor, place in zip(tensors, places, strict=True)
        if place is not None or tensor.ndim or not takes_scalars
    }
    if len(counted) > 1 or (is_in_place and places[0] is None):
        raise _mixed(func, places)


def _mixed(func, places):
    devices = sorted({str(device_of(place)) for place in places})
    return RuntimeError(f"Expected all tensors to be on the same device in {func}: {devices}")


class Calls(TorchFunctionMode):
    """Notes which GPU a call from Python is for.

    torch's C++ code makes its temporary tensors on the device of the arguments, which it takes for
    the CPU. Those belong on that GPU.
    """

    def __init__(self, operations):
        super().__init__()
        self.operations = operations

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, operations = kwargs or {}, self.operations
        places = (place_of(tensor) for tensor in tensors_in([args, kwargs]))
        place = next((place for place in places if place is not None), None)
        if kwargs.get("device") is not None:
            place = operations.machine.place_of_device(kwargs["device"])
        generator = kwargs.get("generator")
        if generator is not None and generator.device.type != device_of(place).type:
            raise RuntimeError(f"Expected a {device_of(place).type!r} device type for generator")
        outer, operations.calling_for = operations.calling_for, place
        try:
            if place is None or torch._C._len_torch_dispatch_stack() < 2:
                return func(*args, **kwargs)
            with _Relabelling(operations):
                return func(*args, **kwargs)
        finally:
            operations.calling_for = outer


class _Relabelling(TorchDispatchMode):
    """Shows the device of those temporary tensors to a mode that records the operations."""

    def __init__(self, operations):
        super().__init__()
        self.operations = operations

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, place = dict(kwargs or {}), self.operations.calling_for
        if kwargs.get("device") == CPU:
            kwargs["device"] = device_of(place)
        self.operations.calling_for = None  # the recorder's own tensors go where it says
        try:
            with torch._C.DisableTorchFunction():
                return func(*args, **kwargs)
        finally:
            self.operations.calling_for = place
