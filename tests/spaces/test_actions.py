import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from ppo.spaces.actions import ActionDecoder
from ppo.spaces.saving import space_from_data, space_to_data

LARGEST = np.finfo(np.float32).max
BOXES = [
    Box(-0.1, 0.1, (2, 3)),
    Box(0.1, 0.7, (), np.float64),
    Box(-3, 8, (2,), np.int32),
    Box(0, 255, (1,), np.uint8),
    Box(np.float32([-np.inf, 5, -np.inf, 2]), np.float32([np.inf, np.inf, -5, 2])),
]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (50, 60, [50, 55, 57.5, 60]),
        (-np.inf, np.inf, [-3, 0, 0.5, 3]),
        (-LARGEST, LARGEST, [-3, 0, 0.5, 3]),
        (10, np.inf, [10, 11, 11.5, 14]),
    ],
)
def test_box_ranges(low, high, expected):
    raw = torch.tensor([[-3.0], [0], [0.5], [3]])
    assert ActionDecoder(Box(low, high, (1,)))(raw).ravel().tolist() == expected


def test_discrete_start():
    assert ActionDecoder(Discrete(3, start=-1))(torch.arange(3)).tolist() == [-1, 0, 1]


@pytest.mark.parametrize("space", BOXES)
def test_every_action_is_in_the_space(space):
    actions = ActionDecoder(space)(3 * torch.randn(200, space.low.size)).numpy()
    assert (actions.shape, actions.dtype) == ((200, *space.shape), space.dtype)
    assert all(space.contains(actions[i, ...]) for i in range(200))


@pytest.mark.parametrize("space", [*BOXES, Discrete(3, start=-1)])
def test_spaces_survive_a_safe_load(space):
    torch.save(space_to_data(space), "space.pt")
    assert space_from_data(torch.load("space.pt", weights_only=True)) == space
