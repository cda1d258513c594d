"""The minibatch step stays on its device. The meta device proves it without a GPU: its tensors
have no data, so any read by the host raises, as does mixing in a CPU tensor."""

import importlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from ppo import PPO, Batch, ConfigError
from ppo.engines import hardware
from ppo.engines.hardware import choose_hardware
from ppo.optim.descent import Descent
from tests.harness import ROOT, make_agent, tiny_config


class Operations(TorchDispatchMode):
    """Records each operation with the device and shape of its tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        self.calls.append((function, [(each.device.type, each.shape) for each in tensors]))
        if function is torch.ops.aten._fused_adam_.tensor_lr:
            return None  # one in-place kernel, which has no meta version
        return function(*args, **(kwargs or {}))


def on_meta(monkeypatch, *overrides, cls=PPO):
    """An agent on the meta device, with the samples of a real rollout."""
    twin = make_agent(*overrides, cls=cls)
    twin.on_train_start()
    twin.estimate(twin.collect())
    monkeypatch.setattr(hardware, "_choose_device", lambda *_: (torch.device("meta"), "a test"))
    # torch allows fused Adam on real devices only.
    adam = importlib.import_module("torch.optim.adam")
    monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda *_, **__: None)
    agent = make_agent(*overrides, cls=cls)
    agent.on_train_start()
    agent.descent = Descent(agent.optimizer, agent.config.ppo.max_grad_norm)
    agent.samples = Batch(**tree_map(lambda tensor: tensor.to("meta"), vars(twin.samples)))
    return agent


@pytest.mark.parametrize(
    "overrides",
    [
        "ppo.target_kl=0.01  ppo.value_clip=0.2  ppo.clip={initial_value: 0.2}",
        "env.id=FrozenLake-v1  network.shared=true  ppo.value_learning_rate=1e-2",
        "env.id=tests.toy_envs:Frames  env.markov_length=2",
        "env.id=Pendulum-v1  ppo.std={initial_value: 1}  ppo.entropy_coef={initial_value: 1}",
        "env.id=Pendulum-v1  "
        "ppo.std={decay_type: trainable, initial_value: 1, state_dependent: true}",
        *(
            f"python_path=[{ROOT / 'examples'}]  agent={agent}"
            for agent in (
                "kl_penalty:KLPenaltyPPO",
                "auxiliary_loss:AuxiliaryPPO",
                "intrinsic_reward:CuriousPPO",
            )
        ),
    ],
)
def test_an_epoch_reads_nothing_from_the_host_and_never_changes_shape(monkeypatch, overrides):
    agent = on_meta(monkeypatch, overrides)
    minibatches = torch.zeros((2, 16), dtype=torch.int64, device="meta")
    traces = []
    for _ in range(3):
        with Operations() as operations:
            results = agent.engine.run(minibatches)
        traces.append(operations.calls)
    del traces[0]  # Adam creates its state
    assert traces[0] == traces[1]
    assert {device for _, tensors in traces[0] for device, _ in tensors} == {"meta"}
    assert any("fused_adam" in str(function) for function, _ in traces[0])
    assert {(each.device.type, each.shape) for each in results.values()} == {("meta", (2,))}
    rates = [group["lr"] for group in agent.optimizer.param_groups]
    assert all(each.is_meta for each in [*rates, *agent.scheduled.values()])


def test_the_proof_would_catch_a_host_read(monkeypatch):
    class Peeking(PPO):
        def value_loss(self, batch, output):
            return super().value_loss(batch, output) / batch.returns.std().item()

    agent = on_meta(monkeypatch, cls=Peeking)
    with pytest.raises(RuntimeError, match="meta"):
        agent.minibatch_step(torch.zeros(16, dtype=torch.int64, device="meta"))


def test_a_rollout_is_collected_on_the_host_and_scored_on_the_device():
    agent = make_agent()
    rollout = agent.collector.collect().to(torch.device("meta"))
    rollout.score(agent.network.to("meta"))
    assert all(each.is_meta for each in (*agent.compute_advantages(rollout), rollout.log_probs))


def test_auto_picks_by_workload_and_says_why(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    small = choose_hardware("auto", None, parameters=10_000, minibatch_size=64, num_envs=8)
    large = choose_hardware("auto", None, parameters=2_000_000, minibatch_size=256, num_envs=8)
    assert (small.device.type, small.threads, large.device.type) == ("cpu", 1, "cuda")
    assert "too little work" in small.reason
    assert "enough work" in large.reason
    with pytest.raises(ConfigError, match="there is no cuda:1"):
        choose_hardware("cuda:1", None, 1, 1, 1)


def test_cuda_without_a_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ConfigError, match=r"command line: run\.device: cuda was asked for, but"):
        PPO(tiny_config("run.device=cuda"))
    assert make_agent("run.device=auto").hardware.reason == "no GPU is available"
