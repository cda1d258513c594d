"""The eager engine: plain Python calls, so a breakpoint inside the step works."""

from collections.abc import Callable

import torch

from ppo.errors import PPOError

StepFunction = Callable[[torch.Tensor], dict[str, torch.Tensor]]


class EagerEngine:
    """Runs a step function, which maps a tensor of fixed shape to named scalars."""

    name = "eager"
    reason = "the only engine"

    def __init__(self, step: StepFunction) -> None:
        self._step = step

    def run(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """Call the step on each row of `inputs`. Each result is [row], still on the device."""
        results = [self._step(row) for row in inputs]
        names = results[0].keys()
        for result in results:
            if result.keys() != names:
                raise PPOError(
                    f"{', '.join(sorted(result.keys() ^ names))} was returned for some minibatches "
                    "only. Return it every time, multiplied by 0 where it does not apply."
                )
        return {name: torch.stack([result[name] for result in results]) for name in names}
