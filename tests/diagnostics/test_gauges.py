import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from ppo.diagnostics.gauges import most_saturated


@pytest.mark.parametrize(
    ("low", "inside", "high", "share"),
    [(90, 10, 100, 0.95), (0, 10, 190, 0), (190, 10, 0, 0), (0, 1, 199, 0.995), (100, 0, 100, 0)],
    ids=["clipped at both ends", "a range finder", "a contact force", "stuck", "a flag"],
)
def test_which_features_count_as_saturated(low, inside, high, share):
    readings = torch.tensor(np.repeat([0, 0.5, 1], [low, inside, high])).reshape(200, 1, 1)
    found, _ = most_saturated(readings, {"": Box(0, 1, (1,))})
    assert found == pytest.approx(share)
