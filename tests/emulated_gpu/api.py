"""The parts of torch's Python API that name a device, replaced by emulated ones."""

import gc
import os
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch._dynamo  # which the modes would import later, with the replacements in place

from ppo.engines import effects, graph, recording
from tests.emulated_gpu import graphs
from tests.emulated_gpu.machine import (
    CpuGenerator,
    Generator,
    Machine,
    device_of,
    is_pinned,
    place_of,
    put,
    storage_of,
    unobserved,
)
from tests.emulated_gpu.operations import Calls, Operations

Real = torch._C.TensorBase


@contextmanager
def emulating(gpus=1):
    """Give torch so many emulated GPUs for a block, and yield their `Machine`."""
    machine = Machine(gpus)
    operations = Operations(machine)
    replacements = {
        torch.Tensor: _tensor_members(machine, operations),
        torch: _torch_members(machine),
        torch.cuda: _cuda_members(machine),
    }
    with pytest.MonkeyPatch.context() as patch:
        for owner, members in replacements.items():
            for name, member in members.items():
                patch.setattr(owner, name, member)
        _hide_from_the_engines(patch)
        # No graph here has memory to free, and a collection takes as long as a short run.
        patch.setattr(graph, "gc", SimpleNamespace(**vars(gc) | {"collect": lambda: 0}))
        with operations, Calls(operations):
            yield machine


def _hide_from_the_engines(patch):
    """The emulator is a part of torch, and no code of the user's whose effects must be watched."""

    def is_users(module, real=effects.is_users):
        return real(module) and not str(module).startswith(__package__)

    patch.setattr(effects, "is_users", is_users)
    patch.setattr(recording, "_NOT_THE_STEP", (*recording._NOT_THE_STEP, os.path.dirname(__file__)))


def _tensor_members(machine, operations):
    def device(tensor):
        return device_of(place_of(tensor))

    def to(tensor, *args, copy=False, **kwargs):
        args = [x for arg in args for x in ([device(arg), arg.dtype] if _is_tensor(arg) else [arg])]
        target, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        here = place_of(tensor)
        there = here if target is None else machine.place_of_device(target)
        options = {"dtype": dtype or tensor.dtype, "memory_format": layout}
        if there == here:
            return Real.to(tensor, copy=copy, **options)
        outer, operations.calling_for = operations.calling_for, None
        try:
            options |= {"device": device_of(there), "non_blocking": non_blocking}
            return _Transfer.apply(tensor, options)
        finally:
            operations.calling_for = outer

    def numpy(tensor, force=False):
        if place_of(tensor) is not None and not force:
            raise TypeError(f"can't convert {device(tensor)} device type tensor to numpy")
        return Real.numpy(tensor.cpu(), force=force)

    def tolist(tensor):
        if place_of(tensor) is not None:
            machine.sync()
        return Real.tolist(tensor)

    def pin_memory(tensor):
        if place_of(tensor) is not None:
            raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
        pinned = tensor.clone()
        storage_of(pinned).emulated_pin = True
        return pinned

    def new_tensor(tensor, data, dtype=None):
        return torch.tensor(data, dtype=dtype or tensor.dtype, device=device(tensor))

    def deepcopy(tensor, memo, real=torch.Tensor.__deepcopy__):
        with unobserved():
            return put(real(tensor, memo), place_of(tensor))

    return {
        "device": property(device),
        "is_cuda": property(lambda tensor: place_of(tensor) is not None),
        "is_cpu": property(lambda tensor: place_of(tensor) is None),
        "to": to,
        "cpu": lambda tensor: to(tensor, "cpu"),
        "cuda": lambda tensor, device="cuda": to(tensor, device),
        "numpy": numpy,
        "tolist": tolist,
        "pin_memory": pin_memory,
        "is_pinned": is_pinned,
        "new_tensor": new_tensor,
        "__deepcopy__": deepcopy,
    }


def _is_tensor(value):
    return isinstance(value, torch.Tensor)


class _Transfer(torch.autograd.Function):
    """A copy to another device, whose gradient goes back to the first."""

    @staticmethod
    def forward(context, tensor, options):
        context.origin = tensor.device, tensor.dtype
        return torch.ops.aten._to_copy.default(tensor, **options)

    @staticmethod
    def backward(context, gradient):
        return gradient.to(*context.origin), None


def _torch_members(machine):
    def from_data(real, data, dtype=None, device=None, **options):
        place = None if device is None else machine.place_of_device(device)
        if _is_tensor(data) and real is as_tensor:
            return data.to(device=device, dtype=dtype)
        if place is None:
            return real(data, dtype=dtype, device=device, **options)
        machine.sync()
        with unobserved():
            uploaded = put(real(data, dtype=dtype).clone(), place)
        return torch.ops.aten.lift_fresh.default(uploaded).requires_grad_(
            options.get("requires_grad", False)
        )

    class AnyGenerator(type):
        def __instancecheck__(cls, value):
            return isinstance(value, CpuGenerator)

        def __call__(cls, device="cpu"):
            place = machine.place_of_device(device)
            return CpuGenerator() if place is None else Generator(device_of(place))

    as_tensor = torch.as_tensor
    return {
        "tensor": partial(from_data, torch.tensor),
        "as_tensor": partial(from_data, as_tensor),
        "Generator": AnyGenerator("Generator", (), {}),
    }


def _cuda_members(machine):
    def place(device=None):
        return machine.place_of_device("cuda" if device is None else _as_device(device))

    def set_device(device):
        machine.current = place(device)

    class on_device:
        def __init__(self, device):
            self.place = place(device)

        def __enter__(self):
            self.before, machine.current = machine.current, self.place

        def __exit__(self, *error):
            machine.current = self.before

    def set_sync_debug_mode(mode):
        machine.sync_debug_mode = {"default": 0, "warn": 1, "error": 2}.get(mode, mode)

    def seed_all(seed):
        for generator in machine.generators:
            generator.manual_seed(seed)

    return {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda *args, **kwargs: True,
        "init": lambda: None,
        "_lazy_init": lambda: None,
        "device_count": lambda: machine.gpus,
        "current_device": lambda: machine.current,
        "set_device": set_device,
        "device": on_device,
        "get_device_name": lambda device=None: machine.name,
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_properties": lambda device: SimpleNamespace(uuid=f"GPU-{place(device)}"),
        "mem_get_info": lambda device=None: (machine.free_memory, 80 * 10**9),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "synchronize": lambda device=None: machine.sync(),
        "get_sync_debug_mode": lambda: machine.sync_debug_mode,
        "set_sync_debug_mode": set_sync_debug_mode,
        "default_generators": machine.generators,
        "manual_seed_all": seed_all,
        "get_rng_state": lambda device=None: machine.generators[place(device)].get_state(),
        "set_rng_state": lambda state, at=None: machine.generators[place(at)].set_state(state),
        "get_rng_state_all": lambda: [generator.get_state() for generator in machine.generators],
        "set_rng_state_all": lambda states: [*map(Generator.set_state, machine.generators, states)],
        "Stream": graphs.Stream,
        "current_stream": lambda device=None: graphs.Stream(),
        "stream": partial(graphs.on_stream, machine),
        "is_current_stream_capturing": lambda: machine.capture is not None,
        "CUDAGraph": partial(graphs.Graph, machine),
        "graph": partial(graphs.capturing, machine),
        "graph_pool_handle": object,
    }


def _as_device(device):
    return torch.device("cuda", device) if isinstance(device, int) else device
