"""The emulated GPU objects where CUDA does. With a real GPU, this checks the rules themselves."""

import gc

import pytest
import torch

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.stack([x[0], torch.tensor(1.0)]),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.numpy(),
        lambda x: x.pin_memory(),
        lambda x: torch.rand(2, device="cuda", generator=torch.Generator()),
        lambda x: torch.Generator().set_state(torch.Generator("cuda").get_state()),
    ],
)
def test_devices_do_not_mix(mistake):
    with pytest.raises((RuntimeError, TypeError)):
        mistake(torch.ones(2, device="cuda"))


@pytest.mark.parametrize(
    ("waits", "call"),
    [
        (True, lambda x: bool(x.any())),
        (True, lambda x: x.tolist()),
        (True, lambda x: x[x > 0]),
        (True, lambda x: x.cpu()),
        (True, lambda x: torch.as_tensor(True, device="cuda")),
        (True, lambda x: torch.ones(2).to("cuda")),
        (True, lambda x: torch.normal(x, x)),
        (False, lambda x: torch.ones(2).pin_memory().to("cuda", non_blocking=True)),
        (False, lambda x: torch.where(x > 0, x * torch.tensor(2.0), 0.0)),
        (False, lambda x: x.requires_grad_().square().mean().backward()),
    ],
)
def test_the_host_waits_for_reads_and_blocking_copies(cuda, waits, call):
    ones = torch.ones(2, device="cuda")
    with cuda.counting_syncs() as syncs:
        call(ones)
    assert bool(syncs) == waits


def test_a_replay_overwrites_its_outputs_and_leaves_out_the_work_of_the_cpu():
    on_gpu, on_cpu, graph = torch.ones(2, device="cuda"), torch.zeros(()), torch.cuda.CUDAGraph()
    gc.disable()
    try:
        with torch.cuda.graph(graph):
            on_cpu += 1
            doubled = 2 * on_gpu
    finally:
        gc.enable()
    on_gpu.fill_(5)
    graph.replay()
    assert (doubled.tolist(), on_cpu.item()) == ([10, 10], 1)
