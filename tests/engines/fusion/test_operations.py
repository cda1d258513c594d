"""Each operation of the compiler's table gives what torch gives."""

import math

import pytest
import torch

from ppo.assembly.hardware import using_threads
from ppo.engines.fusion.operations.table import OPERATIONS
from ppo.engines.fusion.operations.torch_calls import LEFT_TO_TORCH
from ppo.engines.recording import rehearsal
from ppo.system import torch_compat
from tests.engines.fusion.cases import DIFFERENTIABLE, OTHERS, make_operands
from tests.engines.fusion.compiling import compiled, needs_compiler

pytestmark = needs_compiler


def all_results(operands, copying):
    """Apply every case, and return its results and gradients by name.

    With `copying`, each case works on temporaries, which the compiler is free to lay out.
    """
    found = {}
    leaves = [tensor for tensor in vars(operands).values() if tensor.requires_grad]
    for name, case in (DIFFERENTIABLE | OTHERS).items():
        given = type(operands)(**vars(operands))
        if copying:
            vars(given).update({key: copy(tensor) for key, tensor in vars(given).items()})
        with torch.set_grad_enabled(name in DIFFERENTIABLE):
            results = case(given)
        for number, result in enumerate(results if isinstance(results, list) else [results]):
            found[f"{name} {number}"] = copy(result) if copying else result
            if result.requires_grad:
                seed = torch.arange(result.numel()).view(result.shape).cos()
                parts = torch.autograd.grad(
                    (result * seed).sum(), leaves, retain_graph=True, allow_unused=True
                )
                for leaf, part in enumerate(parts):
                    if part is not None:
                        found[f"{name} {number}, gradient {leaf}"] = part
    return found


def copy(tensor):
    return tensor.clone(memory_format=torch.contiguous_format)


def soak(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.soak)


@pytest.mark.parametrize(
    ("seed", "dtype", "rows", "copying", "threads"),
    [
        (0, torch.float32, 70, True, 2),
        *(
            soak(seed, dtype, rows, seed % 2 == 0, 1 + seed % 3)
            for seed, rows in enumerate([1, 2, 4, 16, 17, 64, 129, 200], 1)
            for dtype in (torch.float32, torch.float64)
        ),
    ],
)
def test_operations_and_their_gradients_agree_with_torch(seed, dtype, rows, copying, threads):
    operands = make_operands(seed, dtype, rows)
    with using_threads(threads):
        step, _ = compiled(lambda: list(all_results(operands, copying).values()))
    torch.manual_seed(seed)
    expected = all_results(operands, copying)
    step()  # which leaves the temporaries dirty
    torch.manual_seed(seed)
    tolerance, wrong = 2e-4 if dtype == torch.float32 else 1e-6, {}
    for (name, theirs), ours in zip(expected.items(), step(), strict=True):
        try:
            torch.testing.assert_close(
                ours, theirs.detach(), rtol=tolerance, atol=tolerance, equal_nan=True
            )
        except AssertionError as error:
            wrong[name] = " ".join(str(error).split())
    assert not wrong, "\n".join(f"{name}: {message}" for name, message in wrong.items())


def test_the_cases_use_every_operation_that_has_native_code():
    used = set()

    def note(operation, args, kwargs):
        used.add(operation.overloadpacket.__name__.removesuffix("_"))
        return operation(*args, **kwargs)

    operands = make_operands(0, torch.float32, 3)
    with torch_compat.intercepting_operations(note):
        all_results(operands, copying=False)
    assert set(OPERATIONS) - set(LEFT_TO_TORCH.split()) - used == {"_fused_adam", "_fused_adamw"}
    assert all(hasattr(torch.ops.aten, name) for name in OPERATIONS)


def test_functions_are_within_a_few_roundings_over_all_magnitudes():
    magnitudes = torch.logspace(-44, 38, 20_000, dtype=torch.float64).float()
    ends = torch.tensor([0, math.inf, math.nan])
    x = torch.cat([magnitudes, torch.linspace(0, 110, 20_000), ends])
    x = torch.cat([x, -x])
    functions = torch.exp, torch.expm1, torch.tanh, torch.log, torch.log1p, torch.erf
    step, _ = compiled(lambda: [function(x) for function in functions])
    for function, ours in zip(functions, step(), strict=True):
        exact = function(x.double()).float()
        torch.testing.assert_close(ours, exact, rtol=6e-7, atol=3e-45, equal_nan=True)


def test_products_of_many_shapes_and_layouts():
    def matrix(rows, columns):
        return torch.randn(rows, columns) if torch.rand(()) < 0.5 else torch.randn(columns, rows).T

    sizes = torch.tensor([1, 2, 3, 7, 15, 16, 17, 33, 64, 70, 97, 200])
    shapes = sizes[torch.randint(len(sizes), (150, 3))].tolist()
    operands = [(matrix(m, k), matrix(k, n)) for m, n, k in shapes]
    for left, right in operands[::3]:
        left[-1, -1], right[0, 0] = math.inf, math.nan
    step, _ = compiled(lambda: [left @ right for left, right in operands])
    for (left, right), ours in zip(operands, step(), strict=True):
        exact = (left.double()[:, :, None] * right.double()).sum(1).float()
        torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(("decoupled", "decay"), [(False, 0.0), (False, 0.3), (True, 0.3)])
def test_adam_agrees_with_torch_and_skips_when_told(decoupled, decay):
    weights, gradient, mean, square = torch.rand(4, 37)
    count, rate, scale, skip = map(torch.tensor, (3.0, 0.1, 2.0, 0.0))
    options = {"beta1": 0.8, "beta2": 0.9, "weight_decay": decay, "eps": 0.01, "lr": rate}

    def step():
        tensors = [weights], [gradient], [mean], [square], [], [count]
        torch_compat.fused_adam(
            *tensors, decoupled=decoupled, grad_scale=scale, found_inf=skip, **options
        )
        return [torch.stack([weights, gradient, mean, square])]

    native, _ = compiled(step)
    for skipped in 1.0, 0.0:
        skip.fill_(skipped)
        with rehearsal() as recording:
            (expected,) = recording.record(step)
        torch.testing.assert_close(native()[0], expected)


def test_an_index_out_of_range_raises_and_touches_no_other_memory():
    memory, indices = torch.zeros(3, 4), torch.tensor([0, 3])
    step, _ = compiled(lambda: [memory[1].index_add_(0, indices, torch.ones(2))[indices]])
    for bad in 4, -5, 2**40:
        indices[1] = bad
        with pytest.raises(IndexError, match=r"out of range.*run\.engine=eager"):
            step()
    assert not memory[[0, 2]].any()
