"""Demonstrations from scripted teachers."""

from collections import defaultdict

import numpy as np


def flat(name, value):
    if not isinstance(value, dict):
        return {name: np.array(value)}
    return {k: v for key, part in value.items() for k, v in flat(f"{name}.{key}", part).items()}


def demonstrate(env, teacher, episodes=60):
    """Return the arrays of a teacher's episodes. It is called with the env, and may look inside."""
    columns = defaultdict(list)
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            action = teacher(env)
            row = flat("observations", observation) | flat("actions", action)
            observation, _, terminated, truncated, _ = env.step(action)
            over = terminated or truncated
            for name, value in (row | {"terminated": terminated, "truncated": truncated}).items():
                columns[name].append(value)
    return {name: np.array(values) for name, values in columns.items()}


def aim(env):
    return np.float32([55 + 4 * env.x])


def name_the_cue(env):
    return env.cue


def run_the_errand(env):
    lamp = env.first + (0 if env.order else env.lit)
    return {"lamp": lamp, "effort": np.float32([2.75])}
