import multiprocessing

import pytest

from benchmarks.contender import Stopwatch, run_ours
from benchmarks.workloads import Workload


@pytest.mark.parametrize("subclass", [False, True])
def test_our_trainer_reports_its_set_up_and_then_each_turn(subclass):
    """The benchmarks read the agent's insides, so a refactor can break them."""
    ours, theirs = multiprocessing.Pipe()
    ours.send(0.0)  # a turn of one iteration
    ours.send(None)  # and the end
    workload = Workload("CartPole-v1", 2, 8, 16, 1, "sync")
    overrides = ["run.device=cpu", "run.engine=eager", "run.threads=1", "env.backend=sync"]
    with pytest.raises(SystemExit):
        run_ours(Stopwatch(theirs, 0.0), workload, overrides, subclass)
    set_up, turn = ours.recv(), ours.recv()
    assert set_up["how"] == "eager, sync, 1 thr"
    assert set_up["work"] >= 2 * (4 * 64 + 64 * 64)  # the hidden layers of both networks
    assert turn.keys() == {"speed", "peak_mb", "env", "acting", "update"}
