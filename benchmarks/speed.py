"""Steps per second against Stable-Baselines3: python -m benchmarks.speed [WORKLOAD ...]"""

import argparse
import time

import torch

from benchmarks.contender import run_ours, run_sb3
from benchmarks.race import Figures, print_table, race
from benchmarks.workloads import WORKLOADS, Workload


def entries(work: Workload, device: str, brief: bool) -> dict[str, tuple]:
    """List the trainers to race on a workload, each as a function and its arguments."""
    best = [f"run.device={device}", f"env.backend={work.best_backend}"]
    found = {
        "SB3, 1 thread": (run_sb3, work, 1, device),
        "SB3, 2 threads": (run_sb3, work, 2, device),
        "ppo": (run_ours, work, best),
        "ppo, sync": (run_ours, work, [*best, "env.backend=sync"]),
        "ppo, eager": (run_ours, work, [*best, "run.engine=eager"]),
        "ppo, subclass": (run_ours, work, best, True),
    }
    if brief or device != "cpu":
        del found["SB3, 1 thread"], found["ppo, sync"], found["ppo, subclass"]
    elif work.memory:
        del found["ppo, sync"], found["ppo, subclass"]  # each would wait for the compiler again
    elif work.atari:
        del found["ppo, eager"]  # which is what auto picks here
    return found


def matrix_rate(device: str) -> float:
    """Measure the best rate of a large float32 matrix product, in multiply-adds per second."""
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
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5, help="the least length of a turn")
    parser.add_argument("--brief", action="store_true", help="race three trainers, as on a GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {min(unknown)}")
    rate = matrix_rate(arguments.device)
    print(f"torch {torch.__version__}, {arguments.device}: {2 * rate / 1e9:,.0f} GFLOP/s\n")
    for name in arguments.workloads or WORKLOADS:
        work = WORKLOADS[name]
        trainers = entries(work, arguments.device, arguments.brief)
        results = race(trainers, arguments.rounds, arguments.seconds)
        peer = max(results[trainer]["speed"] for trainer in results if trainer.startswith("SB3"))
        header = [name, "how", "steps/s", "x SB3", "start-up", "peak memory"]
        header += ["env / acting / update", "x floor"]
        print_table(header, [row(*result, peer, work, rate) for result in results.items()])


if __name__ == "__main__":
    main()
