"""The graph engine: a recorded step captured as a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import fx

from ppo.engines.kind import EngineKind, NotCovered, StepFunction, Workload
from ppo.errors import PPOError
from ppo.system.ranks import MEAN_OPERATION

_STEPS_WORTH_A_GRAPH = 200
_WARM_UP_STEPS = 3  # cuBLAS and cuDNN set themselves up on first use, which a capture cannot hold


def capture_cuda_graph(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> StepFunction:
    """Capture a recorded step, so that it takes one launch, and one more after each exchange."""
    if not all(tensor.is_cuda for tensor in inputs):
        raise NotCovered("it uses a CPU tensor, whose value a CUDA graph would freeze")
    device = inputs[0].device
    with torch.cuda.device(device), torch.no_grad():
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            # A capture that fails leaves its stream current. Leaving this block undoes that.
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_STEPS):
                    with _refusing_syncs():
                        _WarmUp(graph).run(*inputs)
                launches, outputs = _capture(graph, inputs, stream)
        finally:
            torch.cuda.current_stream().wait_stream(stream)

    def replay(_kept_alive: list[torch.Tensor] = inputs) -> Sequence[torch.Tensor]:
        for launch in launches:
            launch()
        return outputs

    return replay


class _WarmUp(fx.Interpreter):
    """Runs a recording, and refuses the first operation that a graph cannot hold."""

    def __init__(self, graph: fx.GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False  # which would be added to our errors' text

    def run_node(self, node: fx.Node) -> Any:
        if "place" not in node.meta:
            return super().run_node(node)
        operation = f"{node.target} {node.meta['place']}"
        try:
            result = super().run_node(node)
        except RuntimeError as error:
            if "synchronizing CUDA operation" in str(error):
                raise NotCovered(f"{operation} waits for the GPU, to read or check it") from error
            raise
        results = result if isinstance(result, tuple | list) else [result]
        tensors = [item for item in results if isinstance(item, torch.Tensor)]
        if tensors and not any(tensor.is_cuda for tensor in tensors):
            raise NotCovered(f"{operation} runs on the CPU, which a replay leaves out")
        return result


@contextmanager
def _refusing_syncs() -> Iterator[None]:
    """Make an operation raise if it waits for the GPU. In a capture it would do more harm."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch says that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class _Capture(fx.Interpreter):
    """Captures a recording as graphs, with the exchanges between ranks left out between them.

    The exchanges stay Python calls. Each rank builds its step alone, while they exchange nothing,
    so a graph that held them would never average.
    """

    def __init__(self, graph: fx.GraphModule, stream: torch.cuda.Stream) -> None:
        super().__init__(graph)
        self.launches: list[Callable[[], object]] = []  # a replay calls these in order
        self.capturing = ExitStack()  # holds the capture under way
        self._stream = stream
        self._pool = torch.cuda.graph_pool_handle()  # graphs that replay in order can share one

    def begin_graph(self) -> None:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's or a simulator's, may go on using CUDA.
        capture = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
        self.capturing.enter_context(capture)
        self.launches.append(graph.replay)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(target, "name") or target.name() != MEAN_OPERATION:
            return super().call_function(target, args, kwargs)
        self.capturing.close()
        (local,) = args
        mean = torch.empty_like(local)
        self.launches.append(lambda: mean.copy_(target(local)))
        self.begin_graph()
        return mean


def _capture(
    graph: fx.GraphModule, inputs: list[torch.Tensor], stream: torch.cuda.Stream
) -> tuple[list[Callable[[], object]], Sequence[torch.Tensor]]:
    """Return the calls that replay a recording, and the tensors in which they leave its outputs."""
    capture = _Capture(graph, stream)
    try:
        with _without_garbage_collection(), capture.capturing:
            capture.begin_graph()
            return capture.launches, capture.run(*inputs)
    except RuntimeError as error:
        _require_usable_gpu(inputs[0].device, error)
        raise


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Collect before a block and not within it: freeing an old graph would ruin a capture."""
    gc.collect()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _require_usable_gpu(device: torch.device, failure: RuntimeError) -> None:
    """Raise PPOError if a failed capture has left the random generator unusable, as in 2.11."""
    try:
        torch.rand(1, device=device)
    except RuntimeError:
        cause = str(failure).partition("\n")[0]
        raise PPOError(
            f"Capturing a CUDA graph failed ({cause}), and torch {torch.__version__} cannot go on "
            "after that. Set run.engine=eager."
        ) from failure


def _cannot_capture(workload: Workload) -> str | None:
    if workload.device.type != "cuda":
        return f"a CUDA graph needs a GPU, but the device is {workload.device}"
    return None


def _not_worth_capturing(workload: Workload) -> str | None:
    if workload.calls < _STEPS_WORTH_A_GRAPH:
        return f"{workload.calls:,} steps are too few to repay building a faster one"
    return None


CUDA_GRAPH = EngineKind(
    capture_cuda_graph,
    obstacle=_cannot_capture,
    reuses_outputs=True,
    auto_on="cuda",
    drawback=_not_worth_capturing,
    benefit="one launch replaces hundreds",
)
