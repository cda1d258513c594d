import pytest
import torch
from torch.utils._pytree import tree_map

from ppo import (
    PPO,
    Batch,
    NonFiniteError,
    PPOWarning,
    load_config,
    load_policy,
    visualize_markov_state,
)
from tests.harness import EVERYTHING, ROOT, column, make_agent, same_weights, trained, weights
from tests.mixed_envs import Errand, play
from tests.toy_envs import Spot

pytestmark = pytest.mark.usefixtures("cuda")
# The emulated GPU has no compiler and no arithmetic of its own, and is too slow for long runs.
IS_REAL = torch.cuda.is_available()
needs_a_gpu = pytest.mark.skipif(not IS_REAL, reason="needs a real GPU")
SLOW_IF_EMULATED = [] if IS_REAL else [pytest.mark.soak]
CUDA = "run.device=cuda"
ENGINES = ["eager", "graph"]


@needs_a_gpu
@pytest.mark.parametrize("engine", [*ENGINES, "compiled"])
def test_each_engine_learns_cartpole_and_the_policy_loads_on_the_cpu(engine):
    short = [CUDA, f"run.engine={engine}", "ppo.total_steps=40_000", "eval.every=0"]
    agent = PPO(load_config("cartpole", [*short, "eval.test_episodes=10"]))
    assert agent.train().mean_return > 300
    assert load_policy(agent.run_dir).act([0, 0, 0.1, 1]) == 1


@pytest.mark.parametrize("engine", ["eager", pytest.param("graph", marks=SLOW_IF_EMULATED)])
@pytest.mark.parametrize(
    "options",
    [
        "env.id=CartPole-v1",
        "env.id=Pendulum-v1",
        pytest.param(EVERYTHING[0], marks=SLOW_IF_EMULATED),
        pytest.param(EVERYTHING[1], marks=SLOW_IF_EMULATED),
    ],
)
def test_an_epoch_never_synchronises_and_agrees_with_the_cpu(options, engine):
    cpu, gpu = make_agent(options), make_agent(options, f"run.engine={engine}", CUDA)
    cpu.estimate(cpu.collect())
    moved = tree_map(lambda x: x.to("cuda") if hasattr(x, "to") else x, vars(cpu.samples))
    gpu._PPO__samples = Batch(**moved)
    minibatches = torch.arange(32).view(4, 8)
    uploaded = minibatches.cuda()
    for agent, indices in (cpu, minibatches), (gpu, uploaded):
        agent.prepare()
        agent.engine.start(indices[0])
        agent.engine.run_all(indices)
    cpu.engine.run_all(minibatches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        gpu.engine.run_all(uploaded)
        results = gpu.engine.take_results()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    close = {"check_device": False, "atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(results, cpu.engine.take_results(), **close)
    torch.testing.assert_close(gpu.network.state_dict(), cpu.network.state_dict(), **close)


def test_a_graph_follows_schedules_and_the_kl_target_as_eager_does():
    options = "env.id=Pendulum-v1 ppo.clip={initial_value: 0.2} ppo.target_kl=1e-3"
    options += f" ppo.epochs={20 if IS_REAL else 8}"
    eager, graph = (trained(CUDA, options, f"run.engine={name}") for name in ENGINES)
    assert column(graph.run_dir, "update_epochs") == column(eager.run_dir, "update_epochs")
    torch.testing.assert_close(
        graph.network.state_dict(), eager.network.state_dict(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_diverged_update_is_undone(engine):
    agent = make_agent(CUDA, f"env.id=Pendulum-v1 ppo.learning_rate=1e6 run.engine={engine}")
    before = weights(agent.network)
    with pytest.raises(NonFiniteError):
        agent.train()
    assert same_weights(before, agent.network.state_dict())


@needs_a_gpu
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_a_cnn_acts_and_learns_in_graphs(precision):
    options = "env.num_envs=16 ppo.total_steps=4096 ppo.learning_rate=1e-3 ppo.epochs=4"
    settings = [CUDA, "run.engine=graph", f"run.precision={precision}", "eval.every=0"]
    agent = PPO(load_config(None, [*settings, *options.split(), "ppo.rollout_steps=8"]), env=Spot)
    assert agent.train().mean_return >= 0.9
    assert agent.collector.actor.engine.name == "graph"


@pytest.mark.parametrize("options", [pytest.param(x, marks=SLOW_IF_EMULATED) for x in EVERYTHING])
def test_nested_spaces_text_masks_and_memory_train_in_a_graph(options):
    length = "" if IS_REAL else "ppo.total_steps=64"
    eager, agent = (trained(CUDA, options, length, f"run.engine={name}") for name in ENGINES)
    assert agent.engine.name == "graph"
    torch.testing.assert_close(
        agent.network.state_dict(), eager.network.state_dict(), atol=1e-3, rtol=0
    )
    on_gpu, on_cpu = (load_policy(agent.run_dir, device=device) for device in ("cuda", "cpu"))
    assert play(on_gpu, Errand(), 20) == pytest.approx(play(on_cpu, Errand(), 20))


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_moves_between_devices_and_engines(devices):
    first, second = (f"run.device={d} run.engine={ENGINES[d == 'cuda']}" for d in devices)
    options, size = "env.id=CartPole-v1 ppo.total_steps=32 ppo.rollout_steps=4", 8
    if IS_REAL:
        options, size = "env.id=Pendulum-v1", 32
    run = trained(first, options, "network.memory=gru").run_dir
    with pytest.warns(PPOWarning, match=f"the device was {devices[0]}"):
        PPO.resume(run, [*second.split(), f"ppo.total_steps={6 * size}"]).train()
    assert column(run, "step") == [*range(size, 6 * size + 1, size)]


@needs_a_gpu
def test_a_simulator_on_the_gpu_learns():
    agent = PPO(ROOT / "examples" / "tensor_env.yaml")
    assert agent.train().success_rate > 0.9
    assert (agent.device.type, agent.engine.name) == ("cuda", "graph")


def test_added_modules_move_to_the_gpu():
    agent = trained(CUDA, f"python_path=[{ROOT / 'examples'}] agent=intrinsic_reward:CuriousPPO")
    assert all(weight.is_cuda for weight in agent.predictor.parameters())


def test_a_state_on_the_gpu_can_be_drawn():
    state = torch.rand(2, 16, 16)
    assert visualize_markov_state(state.cuda()) == visualize_markov_state(state)
