"""Choosing the training actions of seats that do not all have a turn at once."""

from contextlib import AbstractContextManager

import torch

from ppo import arrays
from ppo.engines.choice import EngineChoice
from ppo.policy.policy import Policy
from ppo.rollout.actor import Actor
from ppo.seats.parties import seat_of


class SeatActor(Actor):
    """An actor whose seats keep their past while they wait: stacked frames, memory and noise.

    It runs on all seats, so that the step has one shape. `live` marks those whose turn it is.
    """

    def __init__(
        self,
        policy: Policy,
        num_envs: int,
        device: torch.device,
        choice: EngineChoice,
        randomness: AbstractContextManager[None],
        frozen: bool = False,
    ) -> None:
        super().__init__(
            policy,
            num_envs * len(seat_of(policy).agents),
            device,
            choice,
            idles=True,
            tensor_envs=False,
            frozen=frozen,
            randomness=randomness,
        )

    def _step(self) -> list[torch.Tensor]:
        if not self._has_past:
            return super()._step()
        past = [tensors for name, tensors in self.past().items() if name != "started"]
        before = [arrays.copy(tensors) for tensors in past]
        results = super()._step()
        for tensors, old in zip(past, before, strict=True):
            arrays.each(torch.Tensor.copy_, tensors, arrays.where_rows(self._live, tensors, old))
        return results
