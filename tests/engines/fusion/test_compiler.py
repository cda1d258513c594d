"""Random programs keep their meaning through blocks, stages, merged loops and shared memory."""

import random

import pytest
import torch

from ppo.assembly.hardware import using_threads
from ppo.engines.kind import NotCovered
from ppo.engines.recording import rehearsal
from tests.engines.fusion.compiling import compiled, needs_compiler

pytestmark = needs_compiler

# Each takes two square matrices, so that either axis can pass for the samples.
MOVES = [
    lambda a, b: (a + b).tanh(),
    lambda a, b: a * b.T,
    lambda a, b: (a @ b / len(a)).sin(),
    lambda a, b: a.T @ b / len(a),
    lambda a, b: a - b.mean(0),
    lambda a, b: a - b.mean(1, keepdim=True),
    lambda a, b: a + b.sum() / b.numel(),
    lambda a, b: a.softmax(1) + b.amax(0),
    lambda a, b: a.roll(1, 0) + b[3],
    lambda a, b: torch.cat([a[:, :2], b[:, 2:]], 1),
    lambda a, b: a.cumsum(0) / len(a) + torch.rand_like(b),
    lambda a, b: a.mul_(0.5).add_(b.cos()),
    lambda a, b: a.copy_(b.T.clone()),
    lambda a, b: a[1].zero_() + b,
    lambda a, b: a[:, 2].add_(b[0].sin()) + b,
]


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 60))]
)
def test_a_random_program_gives_what_torch_gives(seed):
    choice = random.Random(seed)
    size = [70, 16, 130, 5, 64][seed % 5]
    program = [(choice.choice(MOVES), choice.random(), choice.random()) for _ in range(30)]
    state = [torch.randn(size, size) for _ in range(3)]

    def step():
        values = [*state]
        for move, first, second in program:
            recent = [*state, *values[-5:]]
            values.append(move(recent[int(first * len(recent))], recent[int(second * len(recent))]))
        return [torch.stack(values[-4:] + state)]

    with using_threads(1 + seed % 3):
        native, _ = compiled(step)
    for _ in range(2):
        with rehearsal() as recording:
            (expected,) = recording.record(step)
        torch.testing.assert_close(native()[0], expected, rtol=1e-3, atol=1e-3)


def test_repeat_runs_the_step_on_each_row_even_after_its_memory_has_moved():
    row, total = torch.zeros(2), torch.zeros(2)
    native, _ = compiled(lambda: [total.add_(row) * 2])
    total.share_memory_()
    rows = torch.tensor([[1.0, 2, 3], [10, 20, 30]]).T
    assert native.repeat(row, rows).tolist() == [[2, 20], [6, 60], [12, 120]]
    assert total.tolist() == [6, 60]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda x: x.cfloat(), "torch.complex64"),
        (lambda x: x.clone().view(torch.int32), "two dtypes"),
        (lambda x: x.i0(), "aten.i0"),
    ],
)
def test_what_is_not_covered_is_named_with_its_line(step, cause):
    x = torch.ones(3)
    with pytest.raises(NotCovered, match=rf"{cause} in <lambda>\(\) at test_compiler\.py:\d+"):
        compiled(lambda: [step(x)])


def test_a_series_draws_at_once_the_numbers_that_its_calls_would_draw():
    total = torch.zeros(3, 20)

    def step():
        return [total.add_(torch.randn_like(total)) * torch.rand(20, dtype=torch.float64)]

    native, _ = compiled(step)
    torch.manual_seed(1)
    expected, state_after = [step()[0] for _ in range(4)], torch.get_rng_state()
    total.zero_()
    torch.manual_seed(1)
    series = native.series(4)
    assert torch.get_rng_state().equal(state_after)
    torch.testing.assert_close([outputs[0].clone() for outputs in series], expected)
    assert torch.get_rng_state().equal(state_after)


def test_no_series_is_drawn_where_another_draw_would_come_between_or_memory_would_grow():
    mixed, _ = compiled(lambda: [torch.randn(4).sigmoid().bernoulli()])
    plain, _ = compiled(lambda: [torch.randn(4) + 1])
    before = torch.get_rng_state()
    assert list(mixed.series(3)) == list(plain.series(10**6)) == []
    assert torch.get_rng_state().equal(before)
