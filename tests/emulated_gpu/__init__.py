"""An emulated GPU, on which the CUDA paths run without one.

Its tensors are CPU tensors whose memory bears a GPU's number. It enforces the rules that a program
sees: which devices may meet in an operation, what makes the host wait, a random generator for each
GPU, and what a CUDA graph records and replays. It has no kernels, nothing runs concurrently, and
it knows nothing of speed, memory, TF32 or NCCL.

`emulating()` turns it on for a block, and the `gpu` fixture for a test.
"""

from tests.emulated_gpu.api import emulating

__all__ = ["emulating"]
