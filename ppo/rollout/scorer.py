"""Computing the values and log-probabilities of a rollout's states."""

import math
from typing import NamedTuple

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.engines.choice import EAGER, EngineChoice
from ppo.engines.engine import Engine
from ppo.policy.memory import RecurrentState
from ppo.policy.network import ActorCritic
from ppo.rollout.network_program import network_program

# A recorded step has a fixed size, and also runs for the few last states of episodes.
_MOST_RECORDED_STATES = 1024


class Scores(NamedTuple):
    """What the network makes of some states. Each is [state, ...]."""

    values: torch.Tensor
    log_probs: torch.Tensor | None  # None without actions
    memory: torch.Tensor | None  # after each state; None if the network has no memory
    critic_values: torch.Tensor | None  # [state, critic]; None without `ppo.critics`


class Scorer:
    """Runs the network on any number of states, a chunk at a time.

    On an engine that replays, the chunks pass through tensors of its own, which the first
    `prepare` with actions allocates.
    """

    def __init__(self, network: ActorCritic, choice: EngineChoice = EAGER) -> None:
        self.network = network
        self.critic_names = list(network.spec.config.ppo.critics)
        self._inputs: list[Array] = []
        program = network_program("scoring step", self._step, network)
        # A replay runs on other batches than the eager step, which such a network would notice.
        program.must_be_pure = True
        self.engine = Engine(program, choice)

    @torch.no_grad()
    def prepare(self, states: Array, actions: Array, masks: Array, memory: Array) -> None:
        """Catch up with the network, before scoring these inputs and perhaps a few more states."""
        if self.engine.replays and not self._inputs and actions is not None:
            chunks = math.ceil(len(states) / min(self.network.chunk_size, _MOST_RECORDED_STATES))
            size = math.ceil(len(states) / chunks)
            inputs = states, actions, masks, memory
            self._inputs = [x if x is None else x[:size].clone() for x in inputs]
        if self._inputs:
            self.engine.prepare()

    @torch.no_grad()
    def __call__(self, states: Array, actions: Array, masks: Array, memory: Array) -> Scores:
        """Score `states`. The other arguments have a row for each state, or are None."""
        inputs, count = [states, actions, masks, memory], len(states)
        is_recorded = self.engine.replays and bool(self._inputs)
        size = len(self._inputs[0]) if is_recorded else self.network.chunk_size
        # Filled in place: small results kept between large activations would fragment the heap.
        device = arrays.first(states).device
        values, log_probs = torch.empty((2, count), dtype=torch.float32, device=device)
        after = None if memory is None else torch.empty_like(memory)
        others = values.new_empty(count, len(self.critic_names)) if self.critic_names else None
        scores = Scores(values, None if actions is None else log_probs, after, others)
        for start in range(0, count, size):
            rows = slice(start, start + size)
            chunk = inputs if count <= size else [x if x is None else x[rows] for x in inputs]
            found = self._replay(chunk) if is_recorded else self._score(*chunk)
            for whole, part in zip(scores, found, strict=True):
                if whole is not None and part is not None:
                    whole[rows] = part[: count - start]
        return scores

    def _step(self) -> list[torch.Tensor]:
        return [tensor for tensor in self._score(*self._inputs) if tensor is not None]

    def _score(self, states: Array, actions: Array, masks: Array, memory: Array) -> Scores:
        recall = None if memory is None else RecurrentState(memory)
        output = self.network.checked_output(states, masks, recall)
        log_probs = None if actions is None else output.distribution.log_prob(actions)
        others = [output.critic_values[name] for name in self.critic_names]
        after = None if memory is None else output.memory
        return Scores(output.value, log_probs, after, torch.stack(others, 1) if others else None)

    def _replay(self, chunk: list[Array]) -> Scores:
        """Run the recorded step. Rows that the chunk does not fill keep their last, valid data."""
        for fixed, given in zip(self._inputs, chunk, strict=True):
            if given is not None:
                fixed[: len(given)] = given
        values, log_probs, *rest = self.engine.step()
        others = rest.pop() if self.critic_names else None
        return Scores(values, log_probs, rest[0] if rest else None, others)
