"""Recurrent memory between a body and its head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

Tensor = torch.Tensor


class RecurrentState(NamedTuple):
    """What a batch of states remembers.

    `stored` is [batch, size]: each sample's memory as it was when the sample was played, which is 0
    at the start of an episode. With `continues`, [sequence, step], the batch is those sequences one
    after another, and a step marked there takes the memory just computed for the step before it.
    """

    stored: Tensor
    continues: Tensor | None = None


class Cell(nn.Module):
    """The weights of one GRU or LSTM, laid out as in torch's cells."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        gates = 4 if kind == "lstm" else 3
        self.input, self.hidden = nn.Linear(inputs, gates * size), nn.Linear(size, gates * size)
        for layer in self.input, self.hidden:
            for gate in layer.weight.detach().chunk(gates):
                nn.init.orthogonal_(gate)
            nn.init.zeros_(layer.bias)
        nn.init.ones_(self.input.bias[size : 2 * size])  # the second gate keeps: begin by keeping


class Memory(nn.Module):
    """A cell for the policy, and one for a separate critic. They are stepped as one batch.

    torch's fused recurrent layers cannot clear a state in mid-sequence, and padding sequences to
    episodes would give every minibatch another shape.
    """

    def __init__(self, kind: str, inputs: Sequence[int], width: int) -> None:
        super().__init__()
        self._cells = [Cell(kind, each, width) for each in inputs]
        self.cells = nn.ModuleList(self._cells)
        self.width = width
        self._step = _lstm_step if kind == "lstm" else _gru_step
        self.cell_size = width * (2 if kind == "lstm" else 1)
        self.size = len(inputs) * self.cell_size

    def forward(
        self, features: Sequence[Tensor], recall: RecurrentState
    ) -> tuple[list[Tensor], Tensor]:
        """Each cell's output, [batch, width], and the memory after each sequence's last step.

        Given the policy's features alone, the critic's part of the memory is left out.
        """
        count, cells = len(features), self._cells[: len(features)]
        steps = 1 if recall.continues is None else recall.continues.shape[1]
        weights = torch.stack([cell.hidden.weight for cell in cells]).mT
        biases = torch.stack([cell.hidden.bias for cell in cells])[:, None]
        inputs = torch.stack([c.input(x) for c, x in zip(cells, features, strict=True)])
        inputs = inputs.unflatten(1, (-1, steps))  # [cell, sequence, step, gate * width]
        stored = recall.stored[:, : count * self.cell_size].unflatten(1, (count, -1, self.width))
        stored = stored.unflatten(0, (-1, steps)).permute(1, 3, 2, 0, 4)  # [step, h/c, cell, ...]

        state, outputs = list(stored[0]), []
        if recall.continues is not None:
            keeps = recall.continues.T[..., None].to(stored.dtype)  # [step, sequence, 1]
            stored = stored * (1 - keeps[:, None, None])
        for step, own in enumerate(inputs.unbind(2)):
            if step:
                keep = keeps[step]
                state = [
                    new.addcmul(old, keep) for new, old in zip(stored[step], state, strict=True)
                ]
            state = self._step(own, torch.baddbmm(biases, state[0], weights), state)
            outputs.append(state[0])
        after = torch.stack(state, 2).transpose(0, 1).flatten(1)
        return list(torch.stack(outputs, 2).flatten(1, 2)), after


def _gru_step(inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
    sizes = [2 * state[0].shape[-1], state[0].shape[-1]]
    (gates, new), (recurrent_gates, recurrent_new) = (
        x.split(sizes, -1) for x in (inputs, recurrent)
    )
    reset, keep = (gates + recurrent_gates).sigmoid().chunk(2, -1)
    return [new.addcmul(reset, recurrent_new).tanh().lerp(state[0], keep)]


def _lstm_step(inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
    write, keep, new, read = (inputs + recurrent).chunk(4, -1)
    cell = (keep.sigmoid() * state[1]).addcmul(write.sigmoid(), new.tanh())
    return [read.sigmoid() * cell.tanh(), cell]
