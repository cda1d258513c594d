"""The emulated machine's state, and where each tensor lies."""

import os
import sys
from collections import Counter
from contextlib import contextmanager

import torch

_NOT_THE_CALLER = (os.path.dirname(torch.__file__), os.path.dirname(__file__))
CpuGenerator = torch.Generator


class Machine:
    """Some GPUs. A place is a GPU's number, or None for the host."""

    def __init__(self, gpus):
        self.gpus, self.current = gpus, 0
        self.name, self.free_memory = "emulated GPU", 80 * 10**9
        self.syncs = Counter()  # how often the host has waited, by the line that made it
        self.sync_debug_mode = 0
        self.stream = "default"
        self.capture = None  # the graph that is being captured
        self.replays = 0
        self.generators = tuple(Generator(torch.device("cuda", index)) for index in range(gpus))

    def place_of_device(self, device):
        device = torch.device(device)
        if device.type != "cuda":
            return None
        index = self.current if device.index is None else device.index
        if index >= self.gpus:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return index

    def sync(self):
        """Note that the host waits for a GPU, or fail as CUDA does where it must not."""
        if self.sync_debug_mode == 2:
            raise RuntimeError("called a synchronizing CUDA operation")
        if self.capture is not None:
            self.capture.is_invalid = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
            frame = frame.f_back
        self.syncs[f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"] += 1

    @contextmanager
    def counting_syncs(self):
        """Give a Counter of the block's syncs."""
        earlier, self.syncs = self.syncs, Counter()
        try:
            yield self.syncs
        finally:
            self.syncs = earlier + self.syncs


class Generator(CpuGenerator):
    """A GPU's generator. Its state has a byte more than a CPU's, so neither takes the other's."""

    def __new__(cls, device):
        return super().__new__(cls)

    def __init__(self, device):
        self._device = device

    @property
    def device(self):
        return self._device

    def get_state(self):
        with unobserved():
            return torch.cat([super().get_state(), torch.zeros(1, dtype=torch.uint8)])

    def set_state(self, state):
        with unobserved():
            return super().set_state(state[:-1].clone())


@contextmanager
def unobserved():
    """Hide the emulator's own operations from all modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def place_of(tensor):
    return getattr(storage_of(tensor), "emulated_gpu", None)


def put(tensor, place):
    storage_of(tensor).emulated_gpu = place
    return tensor


def is_pinned(tensor):
    return getattr(storage_of(tensor), "emulated_pin", False)


def device_of(place):
    return torch.device("cpu") if place is None else torch.device("cuda", place)


def tensors_in(value):
    found, waiting = [], [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            waiting += item
        elif type(item) is dict:
            waiting += item.values()
    return found[::-1]
