import pytest
import torch
from gymnasium import spaces

from ppo import PPO, PPOWarning, load_policy
from ppo.exporting.standalone import StandalonePolicy
from tests.harness import make_agent, trained
from tests.mixed_envs import Sampler

BOX = spaces.Box(-1, 1, (2,))


def env_with(*keys):
    return lambda: Sampler(spaces.Dict(dict.fromkeys(keys, BOX)))


@pytest.mark.parametrize(
    ("keys", "read"),
    [
        (["policy", "critic"], ["policy"]),
        (["actor", "critic", "camera"], ["actor", "camera"]),
        (["state", "privileged_state"], ["state"]),
        (["critic", "film"], ["critic", "film"]),
    ],
)
def test_only_the_critic_reads_a_privileged_part(keys, read):
    network = make_agent(env=env_with(*keys)).network
    states = network.spec.preprocessor.blank(1, 1)
    for key in keys:
        changed = states.clone()
        changed[key].fill_(1)
        before, after = network(states), network(changed)
        assert before.value != after.value
        assert torch.equal(before.features, after.features) == (key not in read)


def test_the_header_says_so_and_the_exported_policy_does_not_take_it(capsys):
    run = trained("run.verbose=true", env=env_with("policy", "critic")).run_dir
    assert "critic, which the policy does not read" in capsys.readouterr().out
    assert StandalonePolicy(load_policy(run)).input_names == ["observation.policy"]


def test_a_run_whose_policy_reads_all_goes_on_so_and_says_that(capsys):
    env = env_with("policy", "critic")
    run = trained("network.policy_keys=null run.verbose=true", env=env).run_dir
    assert "critic, which the policy reads too" in capsys.readouterr().out
    resumed = PPO.resume(run, env=env)
    for agent in resumed, make_agent(f"run.init_from={run}", env=env):
        assert agent.network.spec.parts_seen_by("policy") == ["critic", "policy"]
    resumed.close()


def test_a_shared_trunk_is_told_that_it_loses_the_part():
    with pytest.warns(PPOWarning, match="nothing reads the privileged part 'critic'"):
        make_agent("network.shared=true", env=env_with("policy", "critic"))
