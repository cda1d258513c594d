"""Races on the example GPU simulator: python -m benchmarks.gpu engines|rsl_rl"""

import argparse
import itertools
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.contender import Stopwatch, run_config
from benchmarks.race import print_goal, print_table, race

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
EXAMPLE = str(EXAMPLES / "tensor_env.yaml")
# The sizes that are usual with rsl_rl, around the example's small network.
ENVS, STEPS, MINIBATCHES, EPOCHS, WIDTH = 4096, 24, 4, 5, 64
RATE, GAMMA = 1e-3, 0.95


def ours(device: str, *overrides: str) -> tuple[Any, ...]:
    place = [f"run.device={device}", f"env.kwargs.device={device}", f"env.kwargs.num_envs={ENVS}"]
    return run_config, EXAMPLE, [*place, *overrides]


def race_engines(device: str) -> None:
    """Time the graph engine's update against the eager one's."""
    fast = "compiled" if device == "cpu" else "graph"
    entries = {name: ours(device, f"run.engine={name}") for name in ("eager", fast)}
    results = race(entries, rounds=3, seconds=2.0)
    updates = {name: figures["speed"] / figures["update"] for name, figures in results.items()}
    rows = [
        [name, f"{figures['speed']:,.0f}", f"{updates[name] / updates['eager']:.2f}"]
        for name, figures in results.items()
    ]
    print_table(["engine", "steps/s", "update speed, x eager"], rows)
    print_goal("our eager update", updates[fast] / updates["eager"], 5, device)


def race_rsl_rl(device: str) -> None:
    """Time whole iterations against rsl_rl's, with the same network, sizes and normalisation."""
    alike = [f"ppo.rollout_steps={STEPS}", f"ppo.minibatch_size={ENVS * STEPS // MINIBATCHES}"]
    alike += [f"ppo.epochs={EPOCHS}", f"ppo.learning_rate={RATE}", f"ppo.gamma={GAMMA}"]
    alike += [f"network.policy=[{WIDTH}, {WIDTH}]", "network.activation=elu"]
    alike += ["ppo.entropy_coef=0.01", "ppo.value_clip=0.2", "ppo.normalize_rewards=false"]
    entries = {"rsl_rl": (run_rsl_rl, device), "ppo": ours(device, *alike)}
    results = race(entries, rounds=3, seconds=2.0)
    speeds = {name: figures["speed"] for name, figures in results.items()}
    print_table(["trainer", "steps/s"], [[name, f"{x:,.0f}"] for name, x in speeds.items()])
    print_goal("rsl_rl", speeds["ppo"] / speeds["rsl_rl"], 2, device)


def run_rsl_rl(watch: Stopwatch, device: str) -> None:
    from rsl_rl.runners import OnPolicyRunner

    model = {"class_name": "MLPModel", "hidden_dims": [WIDTH, WIDTH], "activation": "elu"}
    model["obs_normalization"] = True
    noise = {"class_name": "GaussianDistribution", "init_std": 0.5}
    algorithm = {"class_name": "PPO", "num_learning_epochs": EPOCHS, "gamma": GAMMA}
    algorithm |= {"num_mini_batches": MINIBATCHES, "learning_rate": RATE, "schedule": "fixed"}
    settings = {
        "num_steps_per_env": STEPS,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": model | {"distribution_cfg": noise},
        "critic": dict(model),
        "algorithm": algorithm,
    }
    runner = OnPolicyRunner(as_vec_env(device), settings, device=device)
    update, iterations = runner.alg.update, itertools.count(1)

    def update_and_lap() -> Any:
        losses = update()  # which has read them, and so has waited for the GPU
        watch.lap(next(iterations) * ENVS * STEPS, {}, {})
        return losses

    runner.alg.update = update_and_lap
    runner.learn(10**9)


def as_vec_env(device: str) -> SimpleNamespace:
    """Return the example simulator with the members of rsl_rl's VecEnv."""
    from tensordict import TensorDict

    sys.path.insert(0, str(EXAMPLES))
    from tensor_env import Reach

    env = Reach(ENVS, device)
    env.reset(seed=0)

    def observe() -> TensorDict:
        return TensorDict({"policy": env.state}, batch_size=[ENVS])

    def step(actions: Any) -> tuple[Any, ...]:
        _, rewards, terminated, truncated, _ = env.step(actions.clamp(-1, 1))
        return observe(), rewards, terminated | truncated, {"time_outs": truncated & ~terminated}

    members = {"num_envs": ENVS, "num_actions": 2, "device": device, "cfg": {}}
    return SimpleNamespace(**members, get_observations=observe, step=step)


def main() -> None:
    races = {"engines": race_engines, "rsl_rl": race_rsl_rl}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races, nargs="?", default="engines")
    parser.add_argument("--device", default="cuda", help="on cpu, the compiled engine stands in")
    arguments = parser.parse_args()
    races[arguments.race](arguments.device)


if __name__ == "__main__":
    main()
