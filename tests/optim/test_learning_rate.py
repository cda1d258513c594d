import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR

from ppo import CustomLRScheduler, get_lr_scheduler, get_optimizer
from tests.optim.schedule_table import TABLE


def two_groups():
    return get_optimizer(nn.Linear(1, 1), nn.Linear(1, 1))


def follow(optimizer, scheduler, steps, **kl):
    rates = [[float(group["lr"]) for group in optimizer.param_groups]]
    for _ in range(steps):
        optimizer.step()
        if scheduler is not None:
            scheduler.step(**kl)
        rates.append([float(group["lr"]) for group in optimizer.param_groups])
    return list(zip(*rates, strict=True))


@pytest.mark.parametrize(
    ("schedule", "kind"),
    [
        (1e-3, type(None)),
        ({"initial_value": 1}, LambdaLR),
        ({"initial_value": 1, "verbose": True}, LambdaLR),
        ({"initial_value": 1, "decay_type": "exponential"}, ExponentialLR),
        ({"initial_value": 1, "decay_type": "exponential", "decay_factor": 0.5}, ExponentialLR),
        ({"initial_value": 1, "min_value": 0}, CustomLRScheduler),
        ({"initial_value": 1, "decay_steps": 3}, CustomLRScheduler),
        ({"initial_value": 1, "decay_type": "exponential", "decay_rate": 0.5}, CustomLRScheduler),
        ({"initial_value": 1, "decay_type": "cosine"}, CustomLRScheduler),
        ({"initial_value": 1, "decay_type": "adaptive"}, CustomLRScheduler),
    ],
)
def test_kind(schedule, kind):
    assert type(get_lr_scheduler(two_groups(), schedule, 4)) is kind


@pytest.mark.parametrize("in_tensor", [False, True])
@pytest.mark.parametrize(("schedule", "expected"), TABLE)
def test_every_kind_agrees_with_the_table(schedule, expected, in_tensor):
    optimizer = two_groups()
    held = optimizer.param_groups[0]["lr"] = torch.tensor(0.0) if in_tensor else 0.0
    policy, value = follow(optimizer, get_lr_scheduler(optimizer, schedule, 4), 5)
    assert policy == pytest.approx(expected)
    assert value == pytest.approx(expected)
    assert not in_tensor or optimizer.param_groups[0]["lr"] is held


def test_the_value_group_follows_its_own_schedule():
    optimizer = two_groups()
    scheduler = get_lr_scheduler(optimizer, {"initial_value": 1}, 2, value_schedule=3)
    assert follow(optimizer, scheduler, 2) == [(1, 0.5, 0), (3, 3, 3)]


def test_an_adaptive_rate_carries_on_from_its_state():
    schedule = {"decay_type": "adaptive", "initial_value": 27}
    first, second = two_groups(), two_groups()
    scheduler, restored = (get_lr_scheduler(each, schedule) for each in (first, second))
    assert follow(first, scheduler, 2, kl=1.0)[0] == (27, 18, 12)
    restored.load_state_dict(scheduler.state_dict())
    assert follow(second, restored, 1, kl=1.0)[0][-1] == 8
