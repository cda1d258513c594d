"""Short runs on a fixed seed, against the numbers that they have always given.

A refactor must not move them. After a change that is meant to, `python -m tests.test_trace`
rewrites trace.json, and the scores in docs/results.md have to be measured again.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
import torch

from tests.harness import EVERYTHING, column, trained

STORED = Path(__file__).with_name("trace.json")
# Written out, so that the trace follows the arithmetic and not the defaults.
SETTINGS = (
    "ppo.minibatch_size=16 ppo.learning_rate={initial_value: 3e-3, decay_type: linear} "
    "ppo.gamma=0.97 ppo.gae_lambda=0.9 ppo.clip=0.05 ppo.value_coef=0.5 ppo.entropy_coef=0.01 "
    "ppo.max_grad_norm=0.5 network.activation=tanh run.engine=eager "
    "ppo.recompute_advantages=false"
)
STD = "ppo.std={initial_value: 0.5, decay_type: trainable}"
RUNS = {
    "discrete": "env.backend=sync ppo.value_clip=0.02 ppo.normalize_rewards=false",
    "continuous": f"env.id=Pendulum-v1 env.kwargs.max_episode_steps=10 {STD}",
    "recomputed": "env.backend=sync ppo.recompute_advantages=true",
    "squashed_gru": f"{EVERYTHING[0]} {STD}",
    "beta_lstm": EVERYTHING[1],
}
COLUMNS = ["loss_policy", "loss_value", "loss_entropy", "update_approx_kl", "update_gradient_norm"]


def trace(*overrides):
    agent = trained(SETTINGS, *overrides)
    weights = torch.cat([each.detach().flatten() for each in agent.network.parameters()])
    figures = {name: column(agent.run_dir, name) for name in COLUMNS}
    return figures | {"weights": [each.abs().sum().item() for each in weights.chunk(4)]}


def agrees(found, name):
    """To within what another CPU's rounding does."""
    stored = json.loads(STORED.read_text())[name]
    return {key: found[key] == pytest.approx(stored[key], 5e-4, 2e-6) for key in stored}


@pytest.mark.parametrize("name", RUNS)
def test_the_learning_arithmetic_is_unchanged(name):
    found = trace(RUNS[name])
    assert all(agrees(found, name).values()), found


@pytest.mark.parametrize(
    "change", ["ppo.gae_lambda=0.89", "ppo.clip=0.055", "ppo.learning_rate.initial_value=3.05e-3"]
)
def test_the_trace_notices_a_small_change(change):
    assert not all(agrees(trace(RUNS["continuous"], change), "continuous").values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        traces = {name: trace(overrides) for name, overrides in RUNS.items()}
    rounded = json.loads(json.dumps(traces), parse_float=lambda text: float(f"{float(text):.7g}"))
    STORED.write_text(json.dumps(rounded, indent=1) + "\n")
