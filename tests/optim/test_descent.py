import pytest
import torch
from torch import nn

from ppo import get_optimizer
from ppo.optim.descent import Descent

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
    descent = Descent(torch.optim.SGD([weight], lr=1), limit)
    assert descent.step(weight @ torch.tensor([3.0, 4.0]), NO) == 5
    assert weight.tolist() == pytest.approx(moved)


@pytest.mark.parametrize("build", OPTIMIZERS)
@pytest.mark.parametrize(
    ("loss", "veto"),
    [(lambda w: w * torch.nan, NO), (lambda w: (w - w.detach()).sqrt(), NO), (lambda w: w, YES)],
    ids=["loss", "gradient", "veto"],
)
def test_a_bad_step_and_all_after_it_change_nothing(build, loss, veto):
    weight = nn.Parameter(torch.zeros(()))
    descent = Descent(build([weight]), 0.5)
    descent.step(weight * 1, NO)

    def state():
        return [weight.item(), *(each.item() for each in descent.optimizer.state[weight].values())]

    before = state()
    descent.step(loss(weight), veto)
    descent.step(weight * 1, NO)
    assert descent.halted
    assert state() == before != [0]


@pytest.mark.parametrize("build", OPTIMIZERS)
def test_a_failed_transaction_is_undone(build):
    weight = nn.Parameter(torch.zeros(()))
    descent = Descent(build([weight]), None)

    def fail():
        with descent.transaction([]):
            descent.step(weight * 1, NO)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (weight.item(), len(descent.optimizer.state)) == (0, 0)
    descent.step(weight * 1, NO)
    after_one_step = weight.item()
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (weight.item(), descent.optimizer.state[weight]["step"]) == (after_one_step, 1)
