"""A parameter group may begin empty, and be filled when its weights thaw."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from ppo.config.keys import Config
from ppo.optim.flat_adam import FlatAdam, gradient_step_for
from ppo.optim.gradient_step import GradientStep
from ppo.optim.learning_rate import LearningRates

ITERATIONS, THAW = 6, 3
RATES = {"policy": 0.1, "value": 0.3}


def loss_of(weights, iteration):
    return sum((weight * (iteration + 1)).sin().sum() for weight in weights.values())


def new_weights():
    return {"policy": nn.Parameter(torch.ones(3)), "value": nn.Parameter(torch.linspace(1, 2, 5))}


class Run:
    """Trains two weights. The group named `late` is empty until `thaw`."""

    def __init__(self, kind, late, schedule):
        self.weights, self.late = new_weights(), late
        self.weights[late].requires_grad_(False)
        self.optimizer = kind(
            {"name": name, "params": [] if name == late else [weight], "lr": RATES[name]}
            for name, weight in self.weights.items()
        )
        settings = {
            "learning_rate": {"initial_value": RATES["policy"], **schedule},
            "value_learning_rate": {"initial_value": RATES["value"], **schedule},
            "rollout_steps": 64,
            "total_steps": 64 * ITERATIONS,
        }
        self.config = Config(env={"id": "CartPole-v1", "num_envs": 1}, ppo=settings)
        self.stepper = gradient_step_for(self.optimizer, 0.5)
        self.rates = LearningRates(self.config, self.optimizer)

    def thaw(self):
        group = self.optimizer.param_groups[list(RATES).index(self.late)]
        group["params"].append(self.weights[self.late].requires_grad_())

    def train(self, start, end):
        for iteration in range(start, end):
            if iteration == THAW:
                self.thaw()
            with self.stepper.transaction([]):
                self.stepper.step(loss_of(self.weights, iteration), torch.tensor(False))
            self.rates.step(kl=0.0)


def by_torch_alone(kind, late):
    """Return the weights after the same steps, with both in the optimizer from the start."""
    weights = new_weights()
    optimizer = kind([{"params": [weight]} for weight in weights.values()])
    for iteration in range(ITERATIONS):
        weights[late].requires_grad_(iteration >= THAW)
        for group, rate in zip(optimizer.param_groups, RATES.values(), strict=True):
            group["lr"] = rate * (1 - iteration / ITERATIONS)
        optimizer.zero_grad()
        loss_of(weights, iteration).backward()
        nn.utils.clip_grad_norm_(weights.values(), 0.5)
        optimizer.step()
    return weights


@pytest.mark.parametrize("saved_at", [THAW - 1, THAW + 1], ids=["saved empty", "saved filled"])
@pytest.mark.parametrize("schedule", [{}, {"min_value": 0}], ids=["LambdaLR", "custom"])
@pytest.mark.parametrize("late", RATES)
@pytest.mark.parametrize(
    ("kind", "stepper"),
    [
        (partial(torch.optim.Adam, fused=True), FlatAdam),
        (partial(torch.optim.Adam, fused=True, amsgrad=True), GradientStep),
        (torch.optim.RMSprop, GradientStep),
    ],
    ids=["Adam", "AMSGrad", "RMSprop"],
)
def test_a_group_filled_later_follows_its_rate_and_resumes(kind, stepper, late, schedule, saved_at):
    unbroken, resumed = Run(kind, late, schedule), Run(kind, late, schedule)
    assert type(unbroken.stepper) is stepper
    unbroken.train(0, saved_at)

    if saved_at > THAW:
        resumed.thaw()
    for name, weight in resumed.weights.items():
        weight.detach().copy_(unbroken.weights[name].detach())
    states = copy.deepcopy([unbroken.optimizer.state_dict(), unbroken.rates.state_dict()])
    resumed.rates.load(*states, unbroken.config, saved_at)
    left = 1 - saved_at / ITERATIONS
    assert resumed.rates.values == pytest.approx(
        {"learning_rate": RATES["policy"] * left, "value_learning_rate": RATES["value"] * left}
    )

    for run in unbroken, resumed:
        run.train(saved_at, ITERATIONS)
    torch.testing.assert_close(unbroken.weights, by_torch_alone(kind, late))
    torch.testing.assert_close(resumed.weights, unbroken.weights, rtol=0, atol=0)
