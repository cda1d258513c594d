"""Scores our defaults and Stable-Baselines3's in short runs. `benchmarks.study` has long ones."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks import store
from benchmarks.store import Curve

HELD_OUT = {  # env: steps, test episodes
    "CliffWalkingSlippery-v1": (50_000, 200),
    "Acrobot-v1": (100_000, 100),
    "Reacher-v5": (100_000, 100),
    "Pusher-v5": (100_000, 100),
}
TUNED_ON = {"FrozenLake-v1": (50_000, 2_000)}  # it had a part in choosing our defaults
ENVS = HELD_OUT | TUNED_ON
SEEDS = (0, 1, 2)
_FIRST_TEST_SEED = 1_000_000
_TIME_LIMIT = 500  # in the test episodes of an env that has none
_ONE_QUIET_CORE = "run.threads=1 env.workers=1 run.device=cpu run.verbose=false env.quiet=true"

Act = Callable[[Any, Any], Any]  # given an observation and the env's action mask, if it has one


class Trained(NamedTuple):
    act: Act
    curve: Curve
    findings: tuple[str, ...] = ()  # the names of the health warnings


def train_ours(env_id: str, steps: int, seed: int, began: float, overrides: str = "") -> Trained:
    from ppo import PPO, load_config
    from ppo.records.run_folder import read_facts

    task = f"env.id={env_id} ppo.total_steps={steps} run.seed={seed}"
    with tempfile.TemporaryDirectory() as folder:
        settings = [*f"{_ONE_QUIET_CORE} {task} {overrides}".split(), f"run.dir={folder}"]
        agent, curve = PPO(load_config(None, settings)), []

        def note(metrics: dict[str, float]) -> None:
            if "train/return" in metrics:
                curve.append((agent.steps, time.process_time() - began, metrics["train/return"]))

        agent.on_iteration_end = note
        agent.train()
        findings = tuple(finding["name"] for finding in read_facts(Path(folder))["findings"])
    return Trained(agent.policy.act, curve, findings)


def train_sb3(env_id: str, steps: int, seed: int, began: float) -> Trained:
    """Train with SB3's defaults. It cannot read MiniGrid's missions, so it gets the flat grid."""
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    env, grid = gym.make(env_id), "MiniGrid" in env_id

    def read(observation: Any) -> Any:
        return observation["image"].ravel() if grid else observation

    if grid:
        flat = gym.spaces.flatten_space(env.observation_space["image"])
        env = gym.wrappers.TransformObservation(env, read, flat)
    policy = "CnnPolicy" if len(env.observation_space.shape) == 3 else "MlpPolicy"
    model, curve = PPO(policy, env, seed=seed, device="cpu"), []

    def note(scope: dict[str, Any], _: Any) -> bool:
        if episode := scope["infos"][0].get("episode"):
            curve.append((model.num_timesteps, time.process_time() - began, episode["r"]))
        return True

    def act(observation: Any, _mask: Any) -> Any:
        action, _ = model.predict(read(observation), deterministic=True)
        return action.item() if action.ndim == 0 else action

    model.learn(steps, note)
    return Trained(act, curve)


TRAINERS = {"defaults": train_ours, "sb3": train_sb3}


def play(env: gym.Env, act: Act, seed: int) -> float:
    (observation, info), total, ended = env.reset(seed=seed), 0.0, False
    while not ended:
        action = act(observation, info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        total, ended = total + float(reward), terminated or truncated
    return total


def mean_score(env_id: str, act: Act, episodes: int) -> float:
    """Play the test episodes, which are the same for every policy, on the plain env."""
    with gym.make(env_id) as env:
        limited = env
        if env.spec.max_episode_steps is None:
            limited = gym.wrappers.TimeLimit(env, _TIME_LIMIT)
        return statistics.fmean(play(limited, act, _FIRST_TEST_SEED + n) for n in range(episodes))


def measure(env_id: str, trainer: str, seed: int) -> store.Result:
    """Train once and score the final policy, on the same episodes for both trainers.

    The time includes torch's import.
    """
    (steps, episodes), began = ENVS[env_id], time.process_time()
    act, curve, _ = TRAINERS[trainer](env_id, steps, seed, began)
    seconds = time.process_time() - began
    score = mean_score(env_id, act, episodes)
    return store.Result(env_id, trainer, seed, steps, score, seconds, curve)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=list(ENVS))
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    given = parser.parse_args()
    runs = [(e, t, seed) for e in given.envs for seed in SEEDS for t in given.trainers]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as one:
        for result in one.map(measure, *zip(*runs, strict=True)):
            store.save(result)
            name = f"{result.env}, {result.trainer}, seed {result.seed}"
            print(f"{name}: {result.score:.6g} in {result.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
