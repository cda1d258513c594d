"""The table of engines. A new one is a file, a row here, and its name in `run.engine`'s type."""

from ppo.engines.compiled import COMPILED
from ppo.engines.fused import FUSED
from ppo.engines.graph import CUDA_GRAPH
from ppo.engines.kind import EngineKind

FALLBACK = "eager"  # the engine that can run anything

# `auto` takes the first row that suits the workload, and the next if that cannot be built.
ENGINES: dict[str, EngineKind] = {
    FALLBACK: EngineKind(build=None),
    "fused": FUSED,
    "compiled": COMPILED,
    "graph": CUDA_GRAPH,
}
