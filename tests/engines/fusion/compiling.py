"""Compiling a step of the test's own."""

import pytest

from ppo.engines.fusion.compiler import compile_step
from ppo.engines.fusion.toolchain import find_compiler
from ppo.engines.recording import rehearsal

needs_compiler = pytest.mark.skipif(find_compiler() is None, reason="needs a C compiler")


def compiled(step):
    """Return the native form of a step, and its graph. What the step writes is put back."""
    with rehearsal() as recording:
        recording.record(step)
        graph, inputs = recording.as_graph()
        return compile_step(graph, inputs), graph
