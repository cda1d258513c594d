"""Recurrent memory between a body and its head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import nn

Tensor = torch.Tensor


class RecurrentState(NamedTuple):
    """The memory that goes with a batch of states."""

    # [batch, size]: each sample's memory as it was played, which is 0 at an episode's start.
    stored: Tensor
    # [sequence, step] bools, if the batch is sequences one after another. A step that is marked
    # takes the memory just computed for the step before it, instead of the stored one.
    continues: Tensor | None = None


class Cell(nn.Module, ABC):
    """One recurrent cell, with its weights laid out as in torch's cells."""

    gates: ClassVar[int]
    state_vectors: ClassVar[int]  # how many vectors of the cell's width make up its state

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.input = nn.Linear(inputs, self.gates * width)
        self.hidden = nn.Linear(width, self.gates * width)
        for layer in self.input, self.hidden:
            for gate in layer.weight.detach().chunk(self.gates):
                nn.init.orthogonal_(gate)
            nn.init.zeros_(layer.bias)
        # A forget-gate (GRU: update-gate) bias of 1, so that memory persists at first.
        nn.init.ones_(self.input.bias[width : 2 * width])

    @classmethod
    def state_size(cls, width: int) -> int:
        """Return how many numbers a cell of this width carries from step to step."""
        return cls.state_vectors * width

    @staticmethod
    @abstractmethod
    def step(inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
        """Return the next state, output first, from the results of `input` and `hidden`."""


class GRUCell(Cell):
    """A gated recurrent unit, whose state is its output."""

    gates, state_vectors = 3, 1

    @staticmethod
    def step(inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
        sizes = [2 * state[0].shape[-1], state[0].shape[-1]]
        gates, new = inputs.split(sizes, -1)
        recurrent_gates, recurrent_new = recurrent.split(sizes, -1)
        reset, keep = (gates + recurrent_gates).sigmoid().chunk(2, -1)
        return [new.addcmul(reset, recurrent_new).tanh().lerp(state[0], keep)]


class LSTMCell(Cell):
    """A long short-term memory, whose state is its output and its cell state."""

    gates, state_vectors = 4, 2

    @staticmethod
    def step(inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
        write, keep, new, read = (inputs + recurrent).chunk(4, -1)
        cell = (keep.sigmoid() * state[1]).addcmul(write.sigmoid(), new.tanh())
        return [read.sigmoid() * cell.tanh(), cell]


CELLS: dict[str, type[Cell]] = {"gru": GRUCell, "lstm": LSTMCell}  # by `network.memory`


class Memory(nn.Module):
    """Steps the policy's recurrent cell, and a separate critic's, as one batch.

    torch's fused recurrent layers cannot clear a state in mid-sequence, and padding sequences to
    episodes would give every minibatch another shape.
    """

    def __init__(self, kind: str, inputs: Sequence[int], width: int) -> None:
        super().__init__()
        cell_class = CELLS[kind]
        self._cells = [cell_class(size, width) for size in inputs]  # quicker to slice than modules
        self.cells = nn.ModuleList(self._cells)
        self.width = width
        self._step = cell_class.step
        self.cell_size = cell_class.state_size(width)
        self.size = len(inputs) * self.cell_size

    def forward(
        self, features: Sequence[Tensor], recall: RecurrentState
    ) -> tuple[list[Tensor], Tensor]:
        """Return each cell's output, [batch, width], and the memory after each sequence.

        Given the policy's features alone, the critic's part of the memory is left out.
        """
        count, cells = len(features), self._cells[: len(features)]
        steps = 1 if recall.continues is None else recall.continues.shape[1]
        weights = torch.stack([cell.hidden.weight for cell in cells]).mT
        biases = torch.stack([cell.hidden.bias for cell in cells])[:, None]
        inputs = torch.stack([cell.input(x) for cell, x in zip(cells, features, strict=True)])
        inputs = inputs.unflatten(1, (-1, steps))  # [cell, sequence, step, gate * width]
        stored = recall.stored[:, : count * self.cell_size].unflatten(1, (count, -1, self.width))
        stored = stored.unflatten(0, (-1, steps)).permute(1, 3, 2, 0, 4)  # [step, h/c, cell, ...]

        state, outputs = list(stored[0]), []
        if recall.continues is not None:
            keeps = recall.continues.T[..., None].to(stored.dtype)  # [step, sequence, 1]
            stored = stored * (1 - keeps[:, None, None])
        for step, step_inputs in enumerate(inputs.unbind(2)):
            if step > 0:  # the stored memory where a sequence is broken, else the last step's
                keep = keeps[step]
                state = [
                    new.addcmul(old, keep) for new, old in zip(stored[step], state, strict=True)
                ]
            state = self._step(step_inputs, torch.baddbmm(biases, state[0], weights), state)
            outputs.append(state[0])
        after = torch.stack(state, 2).transpose(0, 1).flatten(1)
        return list(torch.stack(outputs, 2).flatten(1, 2)), after
