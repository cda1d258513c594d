"""Streams and CUDA graphs. A graph replays the GPU's operations, on the memory that they had."""

import gc
from contextlib import contextmanager

import torch

from tests.emulated_gpu.machine import storage_of, tensors_in, unobserved


class Stream:
    def wait_stream(self, other):
        pass


class Graph:
    def __init__(self, machine):
        self.machine, self.is_invalid = machine, False
        self._calls = []

    def add(self, run, result):
        self._calls.append((run, tensors_in(result)))

    def replay(self):
        self.machine.replays += 1
        with unobserved(), torch.no_grad():
            for run, results in self._calls:
                for old, new in zip(results, tensors_in(run()), strict=True):
                    if storage_of(old) is not storage_of(new):
                        old.copy_(new)


@contextmanager
def on_stream(machine, stream):
    before, machine.stream = machine.stream, stream
    try:
        yield
    finally:
        machine.stream = before


@contextmanager
def capturing(machine, graph, pool=None, stream=None, capture_error_mode="global"):
    """Stand in for `torch.cuda.graph`, which leaves its stream current if the capture fails."""
    machine.sync()
    before, machine.stream, machine.capture = machine.stream, stream, graph
    # A collection may destroy an older graph, which no capture survives.
    graph.is_invalid = gc.isenabled()
    try:
        yield
    finally:
        machine.capture = None
        if graph.is_invalid:
            raise RuntimeError("CUDA error: operation failed due to a previous error in capture")
        machine.stream = before
