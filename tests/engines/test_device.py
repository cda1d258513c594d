"""The minibatch step stays on its device. The meta device proves it without a GPU: its tensors
have no data, so any read by the host raises, as does mixing in a CPU tensor."""

import os

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from ppo import PPO, Batch, ConfigError
from ppo.assembly import hardware
from ppo.assembly.hardware import choose_hardware
from ppo.system.machine import usable_cpus
from tests.harness import EVERYTHING, ROOT, make_agent, tiny_config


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
    agent = make_agent(*overrides, cls=cls)
    agent.on_train_start()
    agent.prepare()
    moved = tree_map(lambda x: x.to("meta") if hasattr(x, "to") else x, vars(twin.samples))
    agent._PPO__samples = Batch(**moved)
    return agent


@pytest.mark.parametrize(
    "overrides",
    [
        "ppo.target_kl=0.01 ppo.value_clip=0.2 ppo.clip={initial_value: 0.2}",
        "env.id=FrozenLake-v1 network.shared=true ppo.value_learning_rate=1e-2",
        "env.id=tests.toy_envs:Frames env.kwargs.shape=[36,36] env.markov_length=2",
        "env.id=Pendulum-v1 ppo.std={initial_value: 1} ppo.entropy_coef={initial_value: 1}",
        "env.id=Pendulum-v1 "
        "ppo.std={decay_type: trainable, initial_value: 1, state_dependent: true}",
        *EVERYTHING,
        *(
            f"python_path=[{ROOT / 'examples'}] agent={agent}"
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
    agent.engine.start(minibatches[0])
    traces = []
    for _ in range(2):
        with Operations() as operations:
            for indices in minibatches:
                agent.engine.run(indices)
            results = agent.engine.take_results()
        traces.append(operations.calls)
    assert traces[0] == traces[1]
    assert {device for _, tensors in traces[0] for device, _ in tensors} == {"meta"}
    assert any("fused_adam" in str(function) for function, _ in traces[0])
    assert {(each.device.type, each.shape) for each in results.values()} == {("meta", (2,))}
    assert all(each.is_meta for each in agent.scheduled.values())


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
    config = tiny_config("run.device=auto")
    small, large = choose_hardware(config, work=10_000), choose_hardware(config, work=9_000_000)
    assert large.acting_device.type == "cuda"
    assert choose_hardware(tiny_config("run.device=cuda"), 10_000).acting_device.type == "cpu"
    simulator = choose_hardware(config, 10_000, env_device=torch.device("cuda:0"))
    assert simulator.device == simulator.acting_device == torch.device("cuda:0")
    assert (small.device.type, small.threads, large.device.type) == ("cpu", 1, "cuda")
    assert "too little work" in small.reason
    assert "enough work" in large.reason
    with pytest.raises(ConfigError, match="there is no cuda:1"):
        choose_hardware(tiny_config("run.device=cuda:1"), 1)


def test_cuda_without_a_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ConfigError, match=r"command line: run\.device: cuda was asked for, but"):
        PPO(tiny_config("run.device=cuda"))
    assert make_agent("run.device=auto").hardware.reason == "no GPU is available"


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 2),
        ({"jobs/cpu.max": "300000 100000", "jobs/mine/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cpus_respect_affinity_and_quotas(files, cpus, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": "0::/jobs/mine"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus


def test_threads_follow_the_work_up_to_the_usable_cpus(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(hardware, "usable_cpus", lambda: 3)
    assert [choose_hardware(tiny_config(), work).threads for work in (10**4, 10**7)] == [1, 3]
    beside_workers = choose_hardware(tiny_config(), 10**7, parallel_envs=True)
    assert (beside_workers.threads, beside_workers.acting_threads) == (3, 1)
    assert choose_hardware(tiny_config("run.threads=5"), 10**4).threads == 5
