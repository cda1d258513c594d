from functools import partial

import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from torch.utils._pytree import tree_map

from ppo import PPO, NonFiniteError, load_config
from tests.harness import ROOT, column, make_agent, same_weights, trained
from tests.toy_envs import Faulty, Reporting

EXAMPLE = ROOT / "examples" / "tensor_env.yaml"


class OnTensors(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.convert(self.env.reset(seed=seed, options=tree_map(to_array, options)))

    def step(self, actions):
        assert torch.is_tensor(actions)
        return self.convert(self.env.step(actions.numpy()))

    def convert(self, results):
        return tree_map(lambda x: x if x.dtype == object else torch.from_numpy(x), results)


def to_array(tensor):
    return tensor.numpy() if torch.is_tensor(tensor) else tensor


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_tensors_give_the_run_that_arrays_give(mode):
    def envs():
        makers = [partial(Reporting, length=length, box=(-1, 1)) for length in (3, 5)]
        return SyncVectorEnv(makers, autoreset_mode=mode)

    options = "env.markov_length=2 env.info_keys=[t] eval.every=64"
    arrays, tensors = trained(options, env=envs()), trained(options, env=OnTensors(envs()))
    assert same_weights(arrays.policy.state_dict(), tensors.policy.state_dict())
    for name in "train_return", "eval_return", "info_t":
        assert column(tensors.run_dir, name) == column(arrays.run_dir, name)


def test_a_nan_from_a_tensor_env_is_located():
    envs = OnTensors(SyncVectorEnv([partial(Faulty, "observation", at) for at in (99, 7)]))
    with pytest.raises(NonFiniteError, match="observation is NaN in env 1 at its step 7"):
        make_agent(env=envs).train()


@pytest.mark.parametrize(
    "budget", [["ppo.total_steps=5e4", "eval.every=0"], pytest.param([], marks=pytest.mark.soak)]
)
def test_the_example_simulator_is_learned(budget):
    assert PPO(load_config(EXAMPLE, budget)).train().success_rate > 0.9
