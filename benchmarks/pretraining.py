"""Measures cloning and the hand-over to PPO, for the table in docs/results.md.

    python -m benchmarks.pretraining runs/pretraining

Runs that are already in that folder are kept, so it can be stopped and started again.
"""

import argparse
import csv
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np

SEEDS = (0, 1, 2)
HOPPER, CAR = "env.id=Hopper-v5", "env.id=MountainCarContinuous-v0"
COMMON = "run.threads=1 env.backend=sync eval.test_episodes=100"
WATCHED = "ppo.total_steps=1e5 eval.every=8192 eval.episodes=4"
# What a run from scratch has.
UNPROTECTED = (
    "handover.freeze_normalizer=false handover.critic_warmup=0 ppo.target_kl=null "
    "ppo.std=trainable ppo.learning_rate.initial_value=1e-3"
)
CASES = {
    "hopper-clone": f"{HOPPER} pretrain.data=hopper.npz ppo.total_steps=0",
    "hopper-ppo": f"{HOPPER} pretrain.data=hopper.npz {WATCHED}",
    "hopper-unprotected": f"{HOPPER} pretrain.data=hopper.npz {WATCHED} {UNPROTECTED}",
    "car-ppo": f"{CAR} pretrain.data=car.npz {WATCHED}",
    "car-alone": f"{CAR} {WATCHED}",
}


def ppo(folder: Path, words: str) -> str:
    command = [sys.executable, "-m", "ppo", *words.split()]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def train(folder: Path, name: str, keys: str) -> None:
    if not (folder / name).exists():
        ppo(folder, f"train {COMMON} {keys} run.dir={name}")
    elif json.loads((folder / name / "run.json").read_text())["status"] != "finished":
        ppo(folder, f"train --resume {name}")


def demonstrate_the_car(path: Path) -> None:
    """Save ten episodes of a teacher that pushes the way the car is already going."""
    env, rows = gymnasium.make("MountainCarContinuous-v0"), []
    for seed in range(1000, 1010):
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            action = np.float32([1 if observation[1] > 0 else -1])
            following, reward, terminated, truncated, _ = env.step(action)
            is_over = terminated or truncated
            rows.append((observation, action, reward, is_over))
            observation = following
    observations, actions, rewards, ends = map(np.array, zip(*rows, strict=True))
    np.savez(path, observations=observations, actions=actions, terminated=ends)
    print(f"the car's teacher: {rewards.sum() / 10:.1f} in {len(rewards):,} steps")


def describe(run: Path) -> str:
    final = json.loads((run / "run.json").read_text())["final"]["mean_return"]
    text = f"{run.name}: final {final:.1f}"
    if (run / "results.csv").exists():
        with (run / "results.csv").open() as file:
            scores = [
                float(row["eval_return"]) for row in csv.DictReader(file) if row["eval_return"]
            ]
        if scores:
            text += f", first {scores[0]:.1f}, lowest {min(scores):.1f}, mean {np.mean(scores):.1f}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(parents=True, exist_ok=True)
    train(folder, "teacher", f"{HOPPER} ppo.total_steps=1e6 run.seed=300")
    print("the hopper's teacher:", ppo(folder, "evaluate teacher --episodes 100"), end="")
    ppo(folder, "evaluate teacher --episodes 20 --seed 500 --record hopper.npz")
    demonstrate_the_car(folder / "car.npz")
    runs = {f"{case}-{n}": f"{keys} run.seed={n}" for case, keys in CASES.items() for n in SEEDS}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(lambda name: train(folder, name, runs[name]), runs))
    print("\n".join(describe(folder / name) for name in runs))


if __name__ == "__main__":
    main()
