import pytest
import torch
from torch.utils._pytree import tree_map

from ppo import Batch, NonFiniteError, load_policy, visualize_markov_state
from tests.harness import ROOT, make_agent, same_weights, trained, weights
from tests.toy_envs import Matching

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = "run.device=cuda"


@pytest.mark.parametrize("act_on_host", [False, True])
def test_it_learns_and_the_policy_loads_on_the_cpu(act_on_host):
    agent = make_agent(CUDA, "ppo.total_steps=1500  ppo.learning_rate=1e-2", env=Matching)
    agent.collector.act_on_host = act_on_host
    assert agent.train().mean_return == 1
    assert load_policy(agent.run_dir).act([-1, 0, 1]).tolist() == [-1, 0, 1]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_an_epoch_never_synchronises_and_agrees_with_the_cpu(env_id):
    cpu, gpu = (make_agent(f"env.id={env_id}", device) for device in ("", CUDA))
    cpu.estimate(cpu.collect())
    gpu.samples = Batch(**tree_map(torch.Tensor.cuda, vars(cpu.samples)))
    minibatches = torch.arange(32).view(4, 8)
    uploaded = minibatches.cuda()
    for agent, indices in (cpu, minibatches), (gpu, uploaded):
        agent.prepare()
        agent.engine.run(indices)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = gpu.engine.run(uploaded)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    close = {"check_device": False, "atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(results, cpu.engine.run(minibatches), **close)
    torch.testing.assert_close(gpu.network.state_dict(), cpu.network.state_dict(), **close)


def test_a_diverged_update_is_undone():
    agent = make_agent(CUDA, "env.id=Pendulum-v1  ppo.learning_rate=1e6")
    before = weights(agent.network)
    with pytest.raises(NonFiniteError):
        agent.train()
    assert same_weights(before, agent.network.state_dict())


def test_added_modules_move_to_the_gpu():
    agent = trained(CUDA, f"python_path=[{ROOT / 'examples'}]  agent=intrinsic_reward:CuriousPPO")
    assert all(each.is_cuda for each in agent.predictor.parameters())


def test_a_state_on_the_gpu_can_be_drawn():
    state = torch.rand(2, 16, 16)
    assert visualize_markov_state(state.cuda()) == visualize_markov_state(state)
