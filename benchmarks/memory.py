"""Measures peak memory and time per step on images, as the run and the envs grow tenfold."""

import multiprocessing
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np

from benchmarks.race import print_table

ROLLOUT_STEPS = 128
# Small, to get through many rollouts: a minibatch's activations count as start-up in any case.
NETWORK = [{"out_channels": 8, "kernel_size": 8, "stride": 8}, 32]


class Noise(gym.Env):
    """Pictures that cost nothing to make, so that only the trainer is measured."""

    observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)
    pictures = np.random.default_rng(0).integers(0, 256, (200, 84, 84), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = int(self.np_random.integers(100))
        return self.pictures[self.t], {}

    def step(self, action):
        self.t += 1
        return self.pictures[self.t], float(action == 0), False, self.t == 199, {}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(num_envs: int, iterations: int) -> list[str]:
    from ppo import PPO

    def train(num_envs: int, rollout_steps: int, iterations: int) -> list[float]:
        sizes = {"rollout_steps": rollout_steps, "minibatch_size": 256, "epochs": 1}
        with tempfile.TemporaryDirectory() as folder:
            config = {
                "env": {"num_envs": num_envs, "markov_length": 4},
                "network": {"policy": NETWORK, "shared": True, "activation": "relu"},
                "ppo": {"total_steps": num_envs * rollout_steps * iterations, **sizes},
                "eval": {"every": 0, "episodes": 1},
                "run": {"dir": folder, "verbose": False, "device": "cpu"},
            }
            agent, speeds = PPO(config, env=Noise), []
            agent.on_iteration_end = lambda metrics: speeds.append(
                metrics["speed/steps_per_second"]
            )
            agent.train()
        return speeds

    # The start-up footprint: all code loaded, and one minibatch through the network.
    train(8, 32, 2)
    footprint = peak_megabytes()
    speed = statistics.median(train(num_envs, ROLLOUT_STEPS, iterations)[1:])
    rollout, above = num_envs * ROLLOUT_STEPS * 4 * 84 * 84 / 2**20, peak_megabytes() - footprint
    megabytes = [f"{size:,.0f} MB" for size in (footprint, rollout, above)]
    return [
        str(num_envs),
        str(iterations),
        *megabytes,
        f"{above / rollout:.2f}",
        f"{1e6 / speed:.0f}",
    ]


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, (64, 64, 640), (3, 30, 3)))
    header = ["envs", "iterations", "start-up", "rollout", "peak above start-up", "x rollout"]
    print_table([*header, "us/step"], rows)


if __name__ == "__main__":
    main()
