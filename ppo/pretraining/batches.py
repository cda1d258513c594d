"""Splitting demonstrations into what is learned and what is held out, and into minibatches."""

import heapq

import numpy as np
import torch

NO_STEP = -1  # fills up a minibatch of sequences


def hold_out(
    episodes: list[range], share: float, generator: np.random.Generator
) -> tuple[list[range], list[range]]:
    """Return the spans of steps to learn from, and those to hold out.

    Neighbouring steps are much alike, so whole episodes are held out. With too few of them for
    that, the end of each is.
    """
    if (count := int(share * len(episodes))) >= 1:
        shuffled = [episodes[index] for index in generator.permutation(len(episodes))]
        return shuffled[count:], shuffled[:count]
    cuts = [len(episode) - int(share * len(episode)) for episode in episodes]
    pairs = list(zip(episodes, cuts, strict=True))
    return [e[:cut] for e, cut in pairs], [e[cut:] for e, cut in pairs if e[cut:]]


def shuffled_steps(
    spans: list[range], size: int, generator: np.random.Generator
) -> list[torch.Tensor]:
    """Return one epoch's minibatches, as the indices of their steps."""
    steps = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    return list(torch.from_numpy(generator.permutation(steps)).split(size))


def shuffled_sequences(
    spans: list[range], size: int, length: int, generator: np.random.Generator
) -> list[torch.Tensor]:
    """Return one epoch's minibatches for a network with memory, each as [lane, step] indices.

    Each lane plays whole spans one after another, and each minibatch goes on where the last one
    ended, so the memory can be carried over. A minibatch holds `length` steps of a lane, or more if
    there are too few spans to fill its `size`.
    """
    count = max(min(size // length, len(spans)), 1)
    lanes: list[list[int]] = [[] for _ in range(count)]
    shortest_first = [(0, lane) for lane in range(count)]
    for index in generator.permutation(len(spans)):
        _, lane = heapq.heappop(shortest_first)
        lanes[lane] += spans[index]
        heapq.heappush(shortest_first, (len(lanes[lane]), lane))
    table = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(lane) for lane in lanes], batch_first=True, padding_value=NO_STEP
    )
    return list(table.split(max(size // count, length), dim=1))
