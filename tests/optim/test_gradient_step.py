import copy

import pytest
import torch
from torch import nn

from ppo import PPOError, get_optimizer
from ppo.optim.flat_adam import FlatAdam, gradient_step_for
from ppo.optim.gradient_step import GradientStep

NO, YES = torch.tensor(False), torch.tensor(True)
OPTIMIZERS = [lambda p: get_optimizer(p, learning_rate=0.1), lambda p: torch.optim.RMSprop(p)]


def test_adam_moves_each_part_by_its_own_rate_and_a_shared_trunk_once():
    trunk, actor, critic = (nn.Parameter(torch.zeros(())) for _ in range(3))
    optimizer = get_optimizer([trunk, actor], [trunk, critic], 0.1, value_learning_rate=0.3)
    (trunk + actor + critic).backward()
    optimizer.step()  # Adam's first step has the size of the rate
    assert [p.item() for p in (trunk, actor, critic)] == pytest.approx([-0.1, -0.1, -0.3], rel=1e-3)


@pytest.mark.parametrize(("limit", "moved"), [(1.0, [-0.6, -0.8]), (None, [-3, -4])])
def test_gradient_clipping(limit, moved):
    weight = nn.Parameter(torch.zeros(2))
    stepper = GradientStep(torch.optim.SGD([weight], lr=1), limit)
    assert stepper.step(weight @ torch.tensor([3.0, 4.0]), NO) == 5
    assert weight.tolist() == pytest.approx(moved)


@pytest.mark.parametrize("build", OPTIMIZERS)
@pytest.mark.parametrize(
    ("loss", "veto"),
    [(lambda w: w * torch.nan, NO), (lambda w: (w - w.detach()).sqrt(), NO), (lambda w: w, YES)],
    ids=["loss", "gradient", "veto"],
)
def test_a_bad_step_and_all_after_it_change_nothing(build, loss, veto):
    weight = nn.Parameter(torch.zeros(()))
    stepper = gradient_step_for(build([weight]), 0.5)
    stepper.step(weight * 1, NO)

    def state():
        return [
            weight.item(),
            *(entry.item() for entry in stepper.optimizer.state[weight].values()),
        ]

    before = state()
    stepper.step(loss(weight), veto)
    stepper.step(weight * 1, NO)
    assert stepper.halted
    assert state() == before != [0]


@pytest.mark.parametrize("build", OPTIMIZERS)
def test_a_failed_transaction_is_undone(build):
    weight = nn.Parameter(torch.zeros(()))
    stepper = gradient_step_for(build([weight]), None)

    def fail():
        with stepper.transaction([]):
            stepper.step(weight * 1, NO)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert weight.item() == 0
    assert not any(stepper.optimizer.state[weight].values())
    stepper.step(weight * 1, NO)
    after_one_step = weight.item()
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (weight.item(), stepper.optimizer.state[weight]["step"]) == (after_one_step, 1)


@pytest.mark.parametrize(
    ("kind", "decay"), [(torch.optim.Adam, 0), (torch.optim.Adam, 0.1), (torch.optim.AdamW, 0.1)]
)
def test_flat_adam_takes_the_steps_of_torchs_own(kind, decay):
    def build():
        torch.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten(), nn.Linear(16, 5), nn.Linear(5, 1))
        net.to(memory_format=torch.channels_last)[2].bias.requires_grad_(False)
        groups = [{"params": net[:3].parameters()}, {"params": net[3].parameters(), "lr": 0.03}]
        return net, kind(groups, lr=0.01, weight_decay=decay)

    (ours, our_optimizer), (theirs, their_optimizer) = build(), build()
    stepper = gradient_step_for(our_optimizer, 0.5)
    assert type(stepper) is FlatAdam
    for step, inputs in enumerate(torch.randn(8, 6, 3, 3, 3)):
        if step == 4:  # what a hook might do between two updates
            our_optimizer.load_state_dict(copy.deepcopy(our_optimizer.state_dict()))
            for net, optimizer in (ours, our_optimizer), (theirs, their_optimizer):
                optimizer.param_groups[0]["lr"] = 0.1
                net[3].weight.data = torch.ones(1, 5)
                net[0].bias.requires_grad_(False)
        with stepper.transaction([]):
            stepper.step(ours(inputs).square().sum(), NO)
        their_optimizer.zero_grad()
        theirs(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        their_optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        our_optimizer.state[ours[0].weight], their_optimizer.state[theirs[0].weight]
    )
    assert ours[0].weight.is_contiguous(memory_format=torch.channels_last)


def three_weights(kind):
    """Two weights in an optimizer, and a third that it has left out."""
    weights = [nn.Parameter(torch.linspace(1, 2, size)) for size in (3, 20, 5)]
    return weights, kind(weights[:2], lr=0.1)


def loss_of(weights, step):
    return sum((weight * (step + 1)).sin().sum() for weight in weights)


def take_steps(stepper, weights, steps):
    for step in steps:
        with stepper.transaction([]):
            stepper.step(loss_of(weights, step), NO)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop])
def test_weights_that_join_late_or_pause_take_torchs_own_steps(kind):
    (ours, our_optimizer), (theirs, their_optimizer) = three_weights(kind), three_weights(kind)
    stepper = gradient_step_for(our_optimizer, 0.5)
    for step in range(8):
        for weights, optimizer in (ours, our_optimizer), (theirs, their_optimizer):
            weights[0].requires_grad_(step not in (2, 3, 4))
            weights[2].requires_grad_(step >= 4)
            if step == 4:
                optimizer.param_groups[0]["params"].append(weights[2])
        take_steps(stepper, ours, [step])
        their_optimizer.zero_grad()
        loss_of(theirs, step).backward()
        nn.utils.clip_grad_norm_(theirs, 0.5)
        their_optimizer.step()
    torch.testing.assert_close(ours, theirs)
    assert [our_optimizer.state[weight]["step"] for weight in ours] == [5, 8, 4]


def test_a_state_loads_into_reordered_weights_and_one_without_state_starts_afresh():
    weights, optimizer = three_weights(torch.optim.Adam)
    stepper = gradient_step_for(optimizer, None)
    take_steps(stepper, weights, range(3))
    optimizer.param_groups[0]["params"].append(weights[2])
    saved = copy.deepcopy(optimizer.state_dict())
    resumed = [nn.Parameter(weight.detach().clone()) for weight in weights]
    resumed_stepper = gradient_step_for(torch.optim.Adam([resumed[2], resumed[0]]), None)
    take_steps(stepper, weights, range(3, 6))

    resumed_stepper.optimizer.param_groups[0]["params"][:] = resumed
    resumed_stepper.optimizer.load_state_dict(saved)
    take_steps(resumed_stepper, resumed, range(3, 6))
    assert all(map(torch.equal, resumed, weights))
    assert [resumed_stepper.optimizer.state[weight]["step"] for weight in resumed] == [6, 6, 3]


def test_a_weight_that_cannot_join_the_flat_vector_is_refused():
    weights, optimizer = three_weights(torch.optim.Adam)
    stepper = gradient_step_for(optimizer, None)
    optimizer.param_groups[0]["params"].append(nn.Parameter(torch.zeros(1, dtype=torch.float64)))
    with pytest.raises(PPOError, match="not float32"):
        take_steps(stepper, weights, [0])
