import pytest
import torch

from ppo import PPO, ConfigError
from ppo.assembly import hardware
from ppo.assembly.hardware import choose_hardware
from tests.harness import make_agent, tiny_config


def test_auto_picks_by_workload_and_says_why(gpu):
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


def test_threads_follow_the_work_up_to_the_usable_cpus(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(hardware, "usable_cpus", lambda: 3)
    assert [choose_hardware(tiny_config(), work).threads for work in (10**4, 10**7)] == [1, 3]
    beside_workers = choose_hardware(tiny_config(), 10**7, parallel_envs=True)
    assert (beside_workers.threads, beside_workers.acting_threads) == (3, 1)
    assert choose_hardware(tiny_config("run.threads=5"), 10**4).threads == 5
