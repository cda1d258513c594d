"""Measures the games of docs/results.md, and ppo's own work in a step of simple_spread.

    python -m benchmarks.games runs/games                  # all of them
    python -m benchmarks.games runs/games tic-tac-toe
    python -m benchmarks.games --overhead

Runs that are already in that folder are kept, so it can be stopped and started again.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mpe2 import simple_speaker_listener_v4, simple_spread_v4

from benchmarks.pretraining import SEEDS, ppo
from ppo import PPO, load_config
from ppo.records.results_table import read_rows

EPISODES = 1000
COMMON = "run.threads=1 env.backend=sync"
CASES = {
    "tic-tac-toe": "env.id=pettingzoo.classic.tictactoe_v3:env ppo.total_steps=3e5",
    "connect-four": "connect_four",
    "speaker-listener": "speaker_listener",
    "deaf-listener": "speaker_listener env.id=benchmarks.games:deaf_listener",
    "spread": f"simple_spread eval.every=1e6 eval.episodes={EPISODES}",
}


def deaf_listener():
    """Return simple_speaker_listener with a speaker whose words do not get out."""
    env = simple_speaker_listener_v4.parallel_env()
    scenario, observe = env.unwrapped.scenario, env.unwrapped.scenario.observation

    def observe_in_silence(agent, world):
        observation = observe(agent, world)
        if agent.silent:
            observation[-world.dim_c :] = 0
        return observation

    scenario.observation = observe_in_silence
    return env


def measure(folder: Path, case: str, seed: int) -> str:
    """Train or finish one run, and describe its final policy."""
    run = folder / f"{case}-{seed}"
    if not run.exists():
        ppo(Path(), f"train {CASES[case]} {COMMON} run.seed={seed} run.dir={run}")
    elif json.loads((run / "run.json").read_text())["status"] != "finished":
        ppo(Path(), f"train --resume {run}")
    evaluate = f"evaluate {run} --episodes {EPISODES}"
    text = f"{run.name}: {ppo(Path(), evaluate)}"
    if case == "connect-four":
        text += f"{run.name}: {ppo(Path(), f'{evaluate} --opponent snapshots')}"
    if case == "spread":
        text += "".join(f"{run.name}: {line}\n" for line in evaluations_during(run))
    return text


def evaluations_during(run: Path) -> list[str]:
    """Describe each evaluation that a run made while it trained."""
    rows = [row for row in read_rows(run / "results.csv") if row["eval_return"]]
    return [f"return {float(row['eval_return']):.2f} at step {row['step']}" for row in rows]


class Timed:
    """Adds up the seconds that all copies of simple_spread spend in their own code."""

    seconds = 0.0

    @classmethod
    def build(cls, **kwargs):
        env = simple_spread_v4.parallel_env(**kwargs)
        for name in "reset", "step", "state":
            setattr(env, name, cls._timing(getattr(env, name)))
        return env

    @classmethod
    def _timing(cls, method):
        def timed(*args, **kwargs):
            began = time.perf_counter()
            result = method(*args, **kwargs)
            cls.seconds += time.perf_counter() - began
            return result

        return timed


def overhead(iterations: int = 4) -> str:
    """Time the shipped config after its first iteration, on one thread."""
    with tempfile.TemporaryDirectory() as folder:
        keys = [*COMMON.split(), f"run.dir={folder}", "eval.source=none", "run.verbose=false"]
        agent = PPO(load_config("simple_spread", keys), env=Timed.build)
        agent.train(steps=agent.config.rollout_size)
        steps, began, Timed.seconds = iterations * agent.config.rollout_size, time.perf_counter(), 0
        agent.train(steps=steps)
        ours = time.perf_counter() - began - Timed.seconds
        agent.close()
    return f"a step: the env {1e6 * Timed.seconds / steps:.0f} us, ppo {1e6 * ours / steps:.0f} us"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/games"))
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--overhead", action="store_true")
    arguments = parser.parse_args()
    if arguments.overhead:
        print(overhead())
        return
    runs = [(case, seed) for case in arguments.cases or CASES for seed in SEEDS]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for text in pool.map(lambda run: measure(arguments.folder, *run), runs):
            print(text, end="", flush=True)


if __name__ == "__main__":
    main()
