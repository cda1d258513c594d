"""What each of two ranks runs on emulated GPUs, for test_ranks.py. gloo stands in for NCCL."""

import warnings

import pytest
import torch

from ppo import PPO, ConfigError, PPOWarning
from ppo.assembly.joining import join_ranks
from tests.emulated_gpu import emulating
from tests.harness import ROOT, make_agent

OPTIONS = f"python_path=[{ROOT / 'examples'}] env.id=tensor_env:Reach env.kwargs.num_envs=4 "
OPTIONS += "env.num_envs=8 ppo.rollout_steps=4 ppo.total_steps=64 eval.source=none"


def main():
    warnings.simplefilter("error", PPOWarning)
    torch.distributed.is_nccl_available = lambda: False
    seen = {}
    with emulating(gpus=2) as machine:
        for engine in "graph", "eager":
            agent = make_agent(OPTIONS, f"run.device=auto run.engine={engine}", cls=PPO)
            agent.train()
            seen[engine] = [weight.detach().cpu() for weight in agent.network.parameters()]
        seen["devices"] = str(agent.device), str(agent.collector.envs.device)
        seen["replays"] = machine.replays
        with pytest.raises(ConfigError) as refused:
            make_agent(OPTIONS, "run.device=cuda:0")
        seen["refusal"] = str(refused.value)
    torch.save(seen, f"rank-{join_ranks().rank}.pt")


if __name__ == "__main__":
    main()
