import sys

import pytest
import torch

from tests.system.test_torchrun import torchrun


@pytest.mark.emulated
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
@pytest.mark.soak
def test_each_rank_has_its_own_gpu_and_its_graphs_average_the_gradients():
    done = torchrun("tests.cuda.rank_program")
    assert done.returncode == 0, done.stderr
    for rank in 0, 1:
        seen = torch.load(f"rank-{rank}.pt")
        assert seen["devices"] == (f"cuda:{rank}", f"cuda:{rank}")
        # Without the average, rank 0 would have learned from its own samples alone.
        torch.testing.assert_close(seen["graph"], seen["eager"], atol=1e-7, rtol=0)
        # Each program is replayed twice for its proof. Two exchanges cut a step into three graphs.
        assert seen["replays"] == (2 + 2 * 4) + 3 * (2 + 2 * 2)
        assert "ranks 0 and 1 would train on the same GPU" in seen["refusal"]
