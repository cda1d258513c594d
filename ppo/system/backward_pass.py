"""Looking at a backward pass without running it."""

from collections.abc import Iterable
from typing import Any

import torch


def backward_nodes(outputs: Iterable[torch.Tensor]) -> list[Any]:
    """Return each node that a backward pass from `outputs` would visit, once."""
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen: dict[Any, None] = {}
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen[node] = None
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return list(seen)
