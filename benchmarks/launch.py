"""Seconds from launch to exit, with a cold cache, against SB3: python -m benchmarks.launch"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.contender import our_settings
from benchmarks.race import print_table
from benchmarks.workloads import WORKLOADS

_SB3 = """
import sys
from benchmarks.peers import sb3_agent
from benchmarks.workloads import WORKLOADS
sb3_agent(WORKLOADS[sys.argv[1]], 1, "cpu").learn(int(sys.argv[2]))
"""


def seconds_of(trainer: str, workload: str, steps: int) -> float:
    """Run one trainer in a new process. All that ours leaves unset has its default."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps(our_settings(WORKLOADS[workload])))
        ours = ["-m", "ppo.train", str(config), f"ppo.total_steps={steps}", f"run.dir={folder}/run"]
        arguments = {
            "SB3": ["-c", _SB3, workload, str(steps)],
            "ppo": ours,
            "ppo, no evaluation": [*ours, "eval.source=none"],
        }[trainer]
        cold = os.environ | {"PPO_CACHE_DIR": f"{folder}/cache"}
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], env=cold, check=True, capture_output=True)
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="small", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    laps: dict[str, list[float]] = {"SB3": [], "ppo": [], "ppo, no evaluation": []}
    for _ in range(arguments.rounds):
        for trainer, seconds in laps.items():
            seconds.append(seconds_of(trainer, arguments.workload, arguments.steps))
    rows = []
    for trainer, seconds in laps.items():
        median, each = statistics.median(seconds), ", ".join(f"{lap:.1f}" for lap in seconds)
        rows.append([trainer, each, f"{statistics.median(laps['SB3']) / median:.1f}"])
    print_table([f"{arguments.workload}, {arguments.steps:,} steps", "seconds", "x SB3"], rows)


if __name__ == "__main__":
    main()
