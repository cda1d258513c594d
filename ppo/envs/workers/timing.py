"""Judging whether worker processes would step an env faster, and leave it the same env."""

import math
import random
import statistics
import time

import numpy as np
import torch

from ppo.config.keys import Config
from ppo.envs.making.registry import Env
from ppo.envs.mask_reader import MaskReader
from ppo.spaces.mask_format import RandomActions
from ppo.system.machine import worker_count
from ppo.system.seeding import isolated_randomness

_ROUND_TRIP = 150e-6  # seconds that one step of all envs spends on messages and waking workers
_START_UP = 3.0  # seconds
_SHORTEST_RUN = 20_000  # steps
_TRIAL_STEPS, _TRIAL_SECONDS = 30, 0.5


def workers_obstacle(config: Config, count: int, from_python: bool) -> str | None:
    """The reason that rules workers out before any timing, if there is one."""
    if from_python:
        return "an env passed from Python may share state with your script"
    if worker_count(config.env.workers, count) < 2:
        return "there is nothing to run in parallel"
    if config.ppo.total_steps < _SHORTEST_RUN:
        return "the run is too short to start workers"
    return None


def judge_workers(env: Env, config: Config, count: int) -> tuple[bool, str]:
    """Time a few steps of a spare env, and return whether workers would pay, and why."""
    seconds: list[float] = []
    with isolated_randomness(0):
        try:
            masks = MaskReader(config.env.action_mask, env.action_space)
            random_actions = RandomActions(env.action_space, 0)
            observation, info = env.reset(seed=0)
            masks.settle(env, observation, info)
            while len(seconds) < _TRIAL_STEPS and sum(seconds) < _TRIAL_SECONDS:
                legal = masks.read(env, observation, info, "env 0")[None] if masks.active else None
                (action,) = masks.format.layout.members(random_actions(1, legal))
                began = time.perf_counter()
                observation, _, terminated, truncated, info = env.step(action)
                seconds.append(time.perf_counter() - began)
                if terminated or truncated:
                    observation, info = env.reset()
        except Exception as error:  # the run will meet it again, and report it in full
            return False, f"a trial step raised {type(error).__name__}"
        after_trial = _draw()
    with isolated_randomness(0):
        if _draw() != after_trial:
            return False, "the env draws from a global random generator, which workers would split"
    step_seconds = statistics.median(seconds)
    workers = worker_count(config.env.workers, count)
    saved = (
        step_seconds * (count - math.ceil(count / workers)) - _ROUND_TRIP
    )  # per step of all envs
    worthwhile = saved > _ROUND_TRIP and saved * config.ppo.total_steps / count > _START_UP
    verdict = f"enough for {workers} workers" if worthwhile else "too little to repay workers"
    return worthwhile, f"a step takes {step_seconds * 1e3:.2g} ms, {verdict}"


def _draw() -> tuple[float, float, float]:
    """One number from each global random generator, which shows whether the env has used it."""
    return random.random(), np.random.rand(), torch.rand(()).item()
