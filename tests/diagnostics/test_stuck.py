import numpy as np
import pytest
import torch

from ppo import simulation_is_stuck


@pytest.mark.parametrize(
    ("observations", "patience", "stuck"),
    [
        ([5, 5, 5], None, True),
        ([4, 5, 5], None, False),
        ([5, 4, 5], None, False),
        ([4, 5, 5], 1, True),
        ([5, 5], 2, False),
        ([5], None, False),
        (torch.zeros(4, 8, 8), None, True),
        (np.eye(3), 1, False),
    ],
)
def test_one_env(observations, patience, stuck):
    assert simulation_is_stuck(observations, patience) is stuck


def test_each_env_of_a_batch_is_judged_alone():
    history = [[[1, 1], [2, 2]], [[1, 1], [2, 3]]]
    assert simulation_is_stuck(history, batched=True).tolist() == [True, False]
