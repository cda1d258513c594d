"""Steps per second against SB3, SBX and RLtools: python -m benchmarks.speed [WORKLOAD ...]"""

import argparse
import os
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec

from benchmarks.contender import run_ours
from benchmarks.peers import run_rltools, run_sb3, run_sbx
from benchmarks.race import Figures, print_goal, print_table, race
from benchmarks.workloads import WORKLOADS, Workload


def entries(work: Workload, device: str, brief: bool, compiled: bool = False) -> dict[str, tuple]:
    """List the trainers to race on a workload, each as a function and its arguments."""
    best = [f"run.device={device}", f"env.backend={work.best_backend}"]
    found = {"SB3, 2 threads": (run_sb3, work, 2, device), "ppo": (run_ours, work, best)}
    is_full = device == "cpu" and not brief
    if not (work.atari and is_full):  # where it is what auto picks
        found["ppo, eager"] = (run_ours, work, [*best, "run.engine=eager"])
    if not is_full:
        return found
    found["SB3, 1 thread"] = (run_sb3, work, 1, device)
    found["ppo, subclass"] = (run_ours, work, best, True)
    if work.best_backend != "sync":
        found["ppo, sync"] = (run_ours, work, [*best, "env.backend=sync"])
    if compiled:
        found["ppo, compiled"] = (run_ours, work, [*best, "run.engine=compiled"])
    if not work.atari and not work.memory and find_spec("sbx"):
        found["SBX"] = (run_sbx, work)
    if work.races_rltools and find_spec("rltools"):
        found["RLtools"] = (run_rltools, work)
    return found


def matrix_rate(device: str) -> float:
    """Measure the best rate of a large float32 matrix product, in multiply-adds per second."""
    import torch  # not at the top, which every contender's process runs too

    matrix, best = torch.rand(1024, 1024, device=device), 0.0
    for _ in range(20):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = max(best, 1024**3 / (time.perf_counter() - began))
    return best


def row(name: str, figures: Figures, peer: float, work: Workload, rate: float) -> list[str]:
    speed = figures["speed"]
    start_up = figures["first_iteration_done"] - work.rollout_size / speed
    cells = [name, figures["how"], f"{speed:,.0f} ± {figures['spread']:.0%}", f"{speed / peer:.2f}"]
    cells += [f"{start_up:.0f} s", f"{figures['peak_mb']:,.0f} MB"]
    if "env" not in figures:
        return [*cells, "", ""]
    # One forward pass to act, and for each epoch a forward pass and a backward pass of twice that.
    arithmetic = figures["work"] * (1 + 3 * work.epochs) / rate
    floor = figures["env"] / speed + arithmetic
    split = " / ".join(f"{figures[part]:.0%}" for part in ("env", "acting", "update"))
    return [*cells, split, f"{1 / speed / floor:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least length of a turn")
    parser.add_argument("--brief", action="store_true", help="race three trainers, as on a GPU")
    parser.add_argument("--compiled", action="store_true", help="race that engine too")
    parser.add_argument("--goal", type=float, help="the ratio to SB3 that a GPU should reach")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {min(unknown)}")
    rate = matrix_rate(arguments.device)
    print(f"torch {version('torch')}, {arguments.device}: {2 * rate / 1e9:,.0f} GFLOP/s\n")
    for name in arguments.workloads or WORKLOADS:
        work = WORKLOADS[name]
        trainers = entries(work, arguments.device, arguments.brief, arguments.compiled)
        with tempfile.TemporaryDirectory() as cache:
            os.environ["PPO_CACHE_DIR"] = cache  # so the first start is a cold one
            results = race(trainers, arguments.rounds, arguments.seconds)
        peer = max(results[trainer]["speed"] for trainer in results if trainer.startswith("SB3"))
        header = [name, "how", "steps/s", "x SB3", "start-up", "peak memory"]
        header += ["env / acting / update", "x floor"]
        print_table(header, [row(*result, peer, work, rate) for result in results.items()])
        if arguments.goal:
            print_goal("SB3", results["ppo"]["speed"] / peer, arguments.goal, arguments.device)


if __name__ == "__main__":
    main()
