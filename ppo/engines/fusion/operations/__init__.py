"""The operations that the compiler covers. Importing this package fills the table."""

from ppo.engines.fusion.operations import (  # noqa: F401
    adam,
    elementwise,
    indexing,
    joining,
    layers,
    products,
    reductions,
    torch_calls,
)
