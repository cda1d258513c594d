"""Steps per second of one process and of two ranks on the same run: python -m benchmarks.ranks"""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.race import print_table

COMMON = (
    "env.backend=sync run.threads=1 run.engine=eager eval.every=0 eval.episodes=1 "
    "run.verbose=false ppo.recompute_advantages=false"
)
WORKLOADS = {
    "control": "env.id=HalfCheetah-v5 ppo.rollout_steps=256 ppo.minibatch_size=64 "
    "ppo.total_steps=2^13",
    "large": "env.id=HalfCheetah-v5 env.num_envs=64 ppo.rollout_steps=64 ppo.minibatch_size=1024 "
    "ppo.epochs=4 network.policy=[256,256] ppo.total_steps=2^14",
}
ROUNDS = 2


def speeds(settings: str, ranks: int) -> list[float]:
    """Train once, and return the steps per second of each iteration but the first."""
    launcher = []
    if ranks > 1:
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        launcher.append(f"--nproc-per-node={ranks}")
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*f"{COMMON} {settings}".split(), f"run.dir={folder}"]
        subprocess.run(
            [sys.executable, *launcher, "-m", "ppo.train", *arguments],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            check=True,
            capture_output=True,
        )
        with open(Path(folder, "results.csv"), newline="") as file:
            return [float(row["speed_steps_per_second"]) for row in csv.DictReader(file)][1:]


def main() -> None:
    rows = []
    for name, settings in WORKLOADS.items():
        laps: dict[int, list[float]] = {1: [], 2: []}
        for _ in range(ROUNDS):
            for ranks, measured in laps.items():
                measured += speeds(settings, ranks)
        one, two = map(statistics.median, laps.values())
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}"])
    print_table(["workload", "1 process, steps/s", "2 ranks, steps/s", "ratio"], rows)


if __name__ == "__main__":
    main()
