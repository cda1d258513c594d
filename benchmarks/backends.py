"""The process backend against sync, on an env that computes for 1 ms a step."""

import statistics
import time
from contextlib import closing

import gymnasium as gym
import numpy as np

from ppo import load_config
from ppo.envs.opening import open_envs


class Busy(gym.Wrapper):
    def step(self, action):
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return super().step(action)


def main() -> None:
    actions = np.zeros((8, 1), np.float32)

    def make() -> gym.Env:
        return Busy(gym.make("Pendulum-v1"))

    def opened(backend: str) -> closing:
        return closing(open_envs(load_config({"env": {"backend": backend}}), 8, make))

    with opened("sync") as sync, opened("process") as process:
        speeds = {sync: [], process: []}
        for _ in range(5):
            for envs, laps in speeds.items():
                envs.reset(0)
                began = time.perf_counter()
                for _ in range(100):
                    envs.step(actions)
                laps.append(800 / (time.perf_counter() - began))
    slow, fast = map(statistics.median, speeds.values())
    print(f"8 envs of 1 ms: sync {slow:,.0f} steps/s, process {fast:,.0f}: {fast / slow:.2f} x\n")


if __name__ == "__main__":
    main()
