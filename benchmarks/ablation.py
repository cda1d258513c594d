"""Measures what each candidate default is worth, on the envs that the defaults are chosen on.

Every run changes all candidates at once, in a Plackett-Burman design: in an env's 12 runs, each
level of a candidate meets each level of any other three times. So all runs inform every effect.
"""

import argparse
import csv
import tempfile
import warnings

import numpy as np

from benchmarks import store
from benchmarks.race import print_table
from benchmarks.value_normalization import ValueNormalizingPPO
from ppo import load_config

TUNING = {  # env: steps, test episodes
    "Hopper-v5": (100_000, 16),
    "LunarLander-v3": (100_000, 32),
    "Pendulum-v1": (50_000, 96),
    "HalfCheetah-v5": (100_000, 8),
    "InvertedDoublePendulum-v5": (50_000, 16),
    "Taxi-v4": (50_000, 96),
    "CartPole-v1": (50_000, 16),
    "LunarLanderContinuous-v3": (50_000, 32),
    "Blackjack-v1": (50_000, 5_000),
    "MountainCarContinuous-v0": (50_000, 8),
}
DISCRETE = {"LunarLander-v3", "Taxi-v4", "CartPole-v1", "Blackjack-v1"}
LEVELS = {
    "ppo.recompute_advantages": ("false", "true"),
    "options.normalize_values": ("false", "true"),
    "ppo.std.initial_value": ("0.5", "1"),
    "ppo.rollout_steps": ("64", "256"),
    "ppo.minibatch_size": ("64", "256"),
    "ppo.target_kl": ("null", "0.02"),
    "ppo.learning_rate.initial_value": ("5e-4", "2e-3"),
    "ppo.gamma": ("0.99", "0.98"),
    "ppo.gae_lambda": ("0.95", "0.9"),
    "ppo.entropy_coef": ("0", "0.01"),
    "network.activation": ("tanh", "relu"),
}
COMMON = [
    *("env.num_envs=8", "ppo.epochs=10", "ppo.std.decay_type=trainable", "eval.every=0"),
    *("run.threads=1", "env.workers=1", "run.device=cpu", "run.verbose=false"),
]
_FIRST_ROW = [1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0]  # Plackett and Burman 1946
_FIRST_SEED = 100  # published scores use the seeds below


def design(env_number: int) -> list[dict[str, str]]:
    """List the candidates' levels in each of an env's 12 runs.

    Columns are shuffled and flipped for each env, so that no interaction hides in one effect.
    """
    random = np.random.default_rng(env_number)
    rows = np.array([*(np.roll(_FIRST_ROW, shift) for shift in range(11)), [0] * 11])
    rows = rows[:, random.permutation(11)] ^ random.integers(2, size=11)
    return [{k: LEVELS[k][level] for k, level in zip(LEVELS, row, strict=True)} for row in rows]


def train(env_id: str, seed: int, levels: dict[str, str]) -> float:
    steps, episodes = TUNING[env_id]
    task = {"env.id": env_id, "ppo.total_steps": steps, "eval.episodes": episodes, "run.seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"{k}={v}" for k, v in (task | levels | {"run.dir": folder}).items()]
        return ValueNormalizingPPO(load_config(None, [*COMMON, *overrides])).train().mean_return


def measure() -> None:
    warnings.filterwarnings("ignore", "ppo.std has no effect")
    with open(store.FOLDER / "ablation.csv", "w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["env", "seed", *LEVELS, "score"])
        for number, env_id in enumerate(TUNING):
            for seed, levels in enumerate(design(number), _FIRST_SEED):
                score = train(env_id, seed, levels)
                writer.writerow([env_id, seed, *levels.values(), f"{score:.6g}"])


def effects() -> list[list[str]]:
    """Tabulate each second level's mean gain, in standard deviations of an env's scores."""
    runs, rows = store.read("ablation"), []
    for key, (first, second) in LEVELS.items():
        gains = []
        for env_id in TUNING:
            if "std" in key and env_id in DISCRETE:
                continue
            env_runs = [run for run in runs if run["env"] == env_id]
            scores = np.array([float(run["score"]) for run in env_runs])
            chosen = np.array([run[key] == second for run in env_runs])
            gains.append((scores[chosen].mean() - scores[~chosen].mean()) / (scores.std() or 1))
        error = np.std(gains, ddof=1) / np.sqrt(len(gains))
        rows.append([key, f"{first} -> {second}", f"{np.mean(gains):+.2f} +/- {error:.2f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", action="store_true", help="only summarise the stored runs")
    if not parser.parse_args().stored:
        measure()
    print_table(["key", "change", "gain"], effects())


if __name__ == "__main__":
    main()
