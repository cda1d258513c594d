"""Which GPU a process takes, and the settings that it makes there."""

import pytest
import torch

from ppo import PPO, ConfigError
from ppo.experiments.side_by_side import default_size
from ppo.system.machine import NUMBER_VARIABLE
from tests.cuda.envs import Corridors
from tests.emulated_gpu import emulating
from tests.harness import make_agent, tiny_config, trained

backends = torch.backends


@pytest.fixture
def matmul():
    yield backends.cuda.matmul
    torch.set_float32_matmul_precision("highest")
    backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"
    backends.cudnn.conv.fp32_precision = "tf32"


class Noting(PPO):
    def on_iteration_start(self):
        cudnn = backends.cudnn
        # Inductor reads the older switch, which raises if the newer one disagrees.
        self.seen = backends.cuda.matmul.allow_tf32, cudnn.conv.fp32_precision, cudnn.benchmark


@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize(("products", "convolutions"), [("none", "tf32"), ("tf32", "ieee")])
def test_tf32_follows_the_config_whichever_switch_was_used_before(
    gpu, matmul, precision, products, convolutions
):
    matmul.fp32_precision, backends.cudnn.conv.fp32_precision = products, convolutions
    agent = trained(f"run.device=cuda run.precision={precision} ppo.total_steps=1", cls=Noting)
    assert agent.seen == (precision == "tf32", convolutions, True)
    assert (matmul.fp32_precision, backends.cudnn.benchmark) == (products, False)


def test_a_scripts_own_precision_is_given_back(gpu, matmul):
    torch.set_float32_matmul_precision("medium")
    assert not trained("run.device=cuda ppo.total_steps=1", cls=Noting).seen[0]
    assert torch.get_float32_matmul_precision() == "medium"


@pytest.mark.emulated
def test_an_env_that_asks_for_cuda_lands_on_the_gpu_of_the_run():
    with emulating(gpus=2):
        agent = make_agent("run.device=cuda:1", env=Corridors)
        assert agent.collect().rewards.device == agent.collector.envs.device == agent.device
        assert agent.device.index == 1


@pytest.mark.emulated
def test_seeds_and_trials_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr("ppo.experiments.side_by_side.usable_cpus", lambda: 16)
    with emulating(gpus=2):
        taken = []
        for number in range(3):
            monkeypatch.setenv(NUMBER_VARIABLE, str(number))
            taken.append(make_agent("run.device=auto", env=Corridors).device.index)
        assert taken == [0, 1, 0]
        runs = "cuda", "cuda:1", "auto", "auto env.id=Mjlab-Any", "cpu env.id=Mjlab-Any"
        assert [default_size(tiny_config(f"run.device={run}")) for run in runs] == [2, 1, 16, 2, 16]


def test_a_rollout_must_fit_in_the_memory_that_is_free(gpu):
    large = "run.device=cuda ppo.rollout_steps=1e6 ppo.minibatch_size=32"
    gpu.free_memory = 5 * 10**8
    # 2 million samples of 160 bytes, and three such rollouts where the CPU acts.
    assert make_agent(large, cls=Noting).hardware.acting_device.type == "cuda"
    with pytest.raises(ConfigError, match=r"about 1\.0 GB, and cuda:0 can have 0\.5 GB"):
        make_agent(large)


def test_an_env_on_another_kind_of_device_is_refused():
    with pytest.raises(ConfigError, match="tensors are on meta, but only the CPU and CUDA"):
        make_agent("env.id=tests.envs.simulators.stand_ins:Batched env.kwargs.device=meta")
