"""What the graph engine refuses, and what a capture that fails leaves behind."""

import gc
import threading
from contextlib import contextmanager

import pytest
import torch

from ppo import PPO, PPOError, PPOWarning
from ppo.engines import graph, recording
from ppo.system.torch_compat import compile_with_inductor
from tests.harness import make_agent, same_weights, trained

AUTO = "run.device=cuda ppo.total_steps=64"


@pytest.fixture(autouse=True)
def _graphs_for_short_runs(monkeypatch):
    monkeypatch.setattr(graph, "_STEPS_WORTH_A_GRAPH", 1)


def with_loss(term):
    class Agent(PPO):
        def losses(self, batch, output):
            return super().losses(batch, output) | {"own": 1e-3 * term(output.value).mean()}

    return Agent


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda x: x * torch.normal(x.detach(), x.detach().abs()), "normal.* waits for the GPU"),
        (lambda x: torch.linalg.cholesky(x.exp().diag()), "check_errors.* waits for the GPU"),
        (lambda x: x * torch.rand(()), "rand.* runs on the CPU"),
    ],
)
def test_a_step_that_a_graph_cannot_hold_is_named_and_runs_eagerly(cuda, term, cause):
    with pytest.warns(PPOWarning, match=cause) as said:
        agent = trained(AUTO, cls=with_loss(term))
    assert "at test_graph.py:" in str(said[0].message)
    eager = trained(AUTO, "run.engine=eager", cls=with_loss(term))
    torch.testing.assert_close(agent.network.state_dict(), eager.network.state_dict())
    assert torch.cuda.get_sync_debug_mode() == 0


@pytest.fixture
def failing_capture(gpu, monkeypatch):
    capturing = torch.cuda.graph

    @contextmanager
    def failing(captured, *args):
        with capturing(captured, *args):
            yield
            captured.is_invalid = True

    monkeypatch.setattr(torch.cuda, "graph", failing)


def test_a_capture_that_fails_leaves_the_stream_and_the_collector_as_they_were(
    gpu, failing_capture
):
    with pytest.warns(PPOWarning, match="previous error in capture"):
        agent = trained(AUTO)
    assert (gpu.stream, gc.isenabled()) == ("default", True)
    eager = trained(AUTO, "run.engine=eager")
    assert same_weights(agent.network.state_dict(), eager.network.state_dict())


def test_a_capture_that_spoils_the_generator_stops_the_run(gpu, failing_capture, monkeypatch):
    def rand(*size, device=None, real=torch.rand):
        if size == (1,):
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        return real(*size, device=device)

    monkeypatch.setattr(torch, "rand", rand)
    with pytest.raises(PPOError, match=r"cannot go on after that. Set run\.engine=eager"):
        trained(AUTO)


def test_a_recording_that_runs_out_of_memory_gives_way_to_the_eager_step(gpu, monkeypatch):
    def out_of_memory(*args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    eager = trained(AUTO, "run.engine=eager")
    monkeypatch.setattr(recording.Recording, "_keep_old_values", out_of_memory)
    with pytest.warns(PPOWarning, match="CUDA out of memory. Using the eager engine"):
        agent = trained(AUTO)
    assert same_weights(agent.network.state_dict(), eager.network.state_dict())


def test_each_weight_begins_at_16_bytes_and_learns_as_it_would_unpadded(cuda):
    options = "env.id=Acrobot-v1 network.policy=[5] ppo.minibatch_size=32"
    cpu, gpu = make_agent(options), make_agent(options, "run.device=cuda run.engine=eager")
    rollout = cpu.collect()
    for agent in gpu, cpu:
        agent.prepare()
        (moved := rollout.to(agent.device)).score(agent.network)
        agent.estimate(moved)
        agent.update(moved)
    assert {weight.storage_offset() % 4 for weight in gpu.network.parameters()} == {0}
    assert {weight.storage_offset() % 4 for weight in cpu.network.parameters()} != {0}
    weights = gpu.network.state_dict(), cpu.network.state_dict()
    torch.testing.assert_close(*weights, check_device=False, atol=1e-4, rtol=1e-3)


def test_a_refusal_in_autograds_own_thread_is_still_explained():
    errors = []
    thread = threading.Thread(target=lambda: errors.append(recording.host_read_error()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "_NOT_THE_STEP", ("",))  # as if every frame were torch's
        thread.start()
        thread.join()
    assert str(errors[0]).startswith("its backward pass depends on a tensor's values")


def test_inductor_gets_its_cpu_wrapper_only_if_every_input_is_on_the_cpu(gpu, monkeypatch):
    from torch._inductor import compile_fx

    def compile_nothing(graph, inputs, kernels, options, table):
        wrappers.append(options["cpp_wrapper"])

    wrappers = []
    monkeypatch.setattr(compile_fx, "compile_fx", compile_nothing)
    for device in "cpu", "cuda":
        compile_with_inductor(None, [torch.tensor(0.5), torch.ones(2, device=device)])
    assert wrappers == [True, False]
