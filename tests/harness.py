"""Building small agents, running commands, and reading what a run wrote."""

import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ppo import PPO, load_config

ROOT = Path(__file__).resolve().parent.parent
_BEFORE_KEY = re.compile(r"\s+(?=[\w.]+=)")
TINY = [
    "env.id=CartPole-v1",
    "env.num_envs=2",
    "network.policy=[16]",
    "ppo.total_steps=128",
    "ppo.rollout_steps=16",
    "ppo.epochs=2",
    "eval.every=0",
    "eval.episodes=2",
    "run.device=cpu",
]
# Nested observations and actions, text and masks, with each of the other options in one of these.
EVERYTHING = [
    f"env.id=tests.mixed_envs:Errand ppo.entropy_coef=0.1 ppo.sequence_length=4 {options}"
    for options in (
        "network.memory=gru ppo.distribution=squashed ppo.sde_steps=2 env.markov_length=2",
        "network.memory=lstm ppo.distribution=beta ppo.priority_exponent=0.5 "
        "network.policy_keys=[order] network.image_symbols=256",
    )
]


def tiny_config(*overrides):
    """Four iterations of 32 steps. Each argument holds any number of key=value overrides."""
    split = [each for group in overrides for each in _BEFORE_KEY.split(group.strip()) if each]
    return load_config(None, [*TINY, "run.verbose=false", *split])


def make_agent(*overrides, cls=PPO, **envs):
    return cls(tiny_config(*overrides), **envs)


def trained(*overrides, **arguments):
    agent = make_agent(*overrides, **arguments)
    agent.train()
    return agent


class Recording:
    """An env function that remembers what it built."""

    def __init__(self, build):
        self.build, self.envs = build, []

    def __call__(self):
        self.envs.append(self.build())
        return self.envs[-1]


def python(*arguments, **options):
    """Run Python in a new process that can import the checkout."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        timeout=300,
        **options,
    )


def results(run):
    with open(Path(run, "results.csv"), newline="") as file:
        return list(csv.DictReader(file))


def column(run, name):
    return [float(row[name]) for row in results(run) if row[name]]


def read_json(run, name="run.json"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(Path(run, name).read_text(), parse_constant=refuse)


def events(run):
    return EventAccumulator(str(run), {"scalars": 0, "images": 0}).Reload()


def checkpoint(run, name="last"):
    return torch.load(Path(run, "checkpoints", f"{name}.pt"), weights_only=True)


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same_weights(first, second):
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")
