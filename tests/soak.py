"""Kills real training processes and checks that nothing is lost: python -m tests.soak"""

import argparse
import importlib.util
import itertools
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ppo import train
from ppo.session import session
from tests.crashes import differences
from tests.processes import warm_context

COMMON = (
    "env.num_envs=4 ppo.rollout_steps=32 ppo.total_steps=6000 run.checkpoint_every=256 "
    "eval.every=1000 eval.episodes=2 run.verbose=false"
)
SCENARIOS = {  # its settings, and the module that it needs
    "cartpole": ("env.id=CartPole-v1", None),
    "pendulum in workers": ("env.id=Pendulum-v1 env.backend=process env.markov_length=3", None),
    "hopper": ("env.id=Hopper-v5 ppo.sde_steps=4", "mujoco"),
    "minigrid": ("env.id=MiniGrid-Fetch-5x5-N2-v0 network.memory=lstm ppo.epochs=2", "minigrid"),
    "cartpole, fused": ("env.id=CartPole-v1 run.engine=fused network.memory=gru", None),
    "pendulum, fused on two threads": ("env.id=Pendulum-v1 run.engine=fused run.threads=2", None),
    "cartpole, compiled": ("env.id=CartPole-v1 run.engine=compiled", None),
}


def _main(arguments: list[str], prelude: Callable[[], None] | None) -> None:
    session.STARTING_PATIENCE = 300.0  # or a busy machine would leave out the first evaluation
    if prelude is not None:
        prelude()
    sys.exit(train.main(arguments))


def launch(run: Path, settings: str, prelude: Callable[[], None] | None = None):
    """Start `ppo train` in a process of its own, with `--resume` once the run has begun."""
    begun = (run / "config.yaml").exists()
    arguments = ["--resume", str(run)] if begun else [*settings.split(), f"run.dir={run}"]
    process = warm_context().Process(target=_main, args=(arguments, prelude))
    process.start()
    return process


def finish(run: Path, settings: str) -> None:
    """Train a run to its end in a process of its own."""
    process = launch(run, settings)
    process.join()
    assert process.exitcode == 0, f"{run} ended with exit code {process.exitcode}"


def kill(run: Path, settings: str, delay: float, mid_save: bool) -> str | None:
    """Kill a run after `delay`, or in the first save after that, and say which.

    Returns None if the run ended first.
    """
    process, saving = launch(run, settings), run / "checkpoints" / ".last.pt.tmp"
    process.join(delay)
    if mid_save:
        while process.is_alive() and saving.exists():  # perhaps left by the last kill
            time.sleep(1e-4)
        while process.is_alive() and not saving.exists():
            time.sleep(1e-4)
    process.kill()
    process.join()
    assert process.exitcode <= 0, f"{run} failed with exit code {process.exitcode}"
    if process.exitcode == 0:
        return None
    return "mid-save" if mid_save else "at random"


def soak(folder: Path, settings: str, most_kills: int, generator: random.Random) -> list[str]:
    """Train once unbroken and once with kills, compare, and return the kills."""
    idle = warm_context().Process()  # waits for the server's imports, which must not be timed
    idle.start()
    idle.join()
    began = time.monotonic()
    finish(folder / "unbroken", settings)
    seconds = time.monotonic() - began
    training = json.loads((folder / "unbroken" / "run.json").read_text())["seconds"]
    kills: list[str] = []
    while len(kills) < most_kills:
        delay = generator.uniform(0, min(seconds - training, 2) + training / 4)
        if (how := kill(folder / "killed", settings, delay, mid_save=len(kills) % 3 == 1)) is None:
            break
        kills.append(how)
    else:
        finish(folder / "killed", settings)
    lost = differences(folder / "killed", folder / "unbroken")
    assert not lost, f"{folder}: after {len(kills)} kills these differ: {lost}"
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator, kills = random.Random(arguments.seed), []
    usable = {
        name: settings
        for name, (settings, module) in SCENARIOS.items()
        if module is None or importlib.util.find_spec(module)
    }
    for seed, name in enumerate(itertools.cycle(usable)):
        if (left := arguments.kills - len(kills)) <= 0:
            break
        with tempfile.TemporaryDirectory() as folder:
            settings = f"{COMMON} {usable[name]} run.seed={seed}"
            new_kills = soak(Path(folder), settings, min(left, 12), generator)
        kills += new_kills
        print(f"{name}: {len(new_kills)} kills, and the same weights, rows and events", flush=True)
    print(f"Nothing was lost in {len(kills)} kills, {kills.count('mid-save')} of them in a save.")


if __name__ == "__main__":
    main()
