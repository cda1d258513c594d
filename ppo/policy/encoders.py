"""From stored states to the floats that the layers take."""

import torch
from gymnasium import spaces
from torch import nn

from ppo.spaces.kinds import Space, is_byte_image


class OneHot(nn.Module):
    def __init__(self, space: Space) -> None:
        super().__init__()
        assert isinstance(space, spaces.Discrete)
        self.values = nn.Buffer(torch.arange(int(space.n)) + int(space.start), persistent=False)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return (states.unsqueeze(-1) == self.values).float()


class ScaleBytes(nn.Module):
    """Images stay bytes until here, which makes a rollout four times smaller."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        assert isinstance(space, spaces.Box)
        self.scale = 1 / max(int(space.high.max()), 1)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        if states.ndim == 4:  # gray frames become channels: reorder them while they are small
            states = states.contiguous(memory_format=torch.channels_last)
        return states.float().mul_(self.scale)


def build_encoder(space: Space) -> tuple[nn.Module, tuple[int, ...]]:
    """The encoder, and the shape of one encoded frame."""
    if isinstance(space, spaces.Discrete):
        return OneHot(space), (int(space.n),)
    return ScaleBytes(space) if is_byte_image(space) else nn.Identity(), space.shape or ()
