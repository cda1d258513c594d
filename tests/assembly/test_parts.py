import pytest

from ppo import ConfigError
from ppo.assembly import footprint
from ppo.assembly.agent_spec import AgentSpec
from ppo.assembly.parts import assemble
from ppo.system.ranks import OneProcess
from tests.harness import tiny_config


class FirstOfTwo(OneProcess):
    size = 2


@pytest.mark.parametrize("key", ["env.num_envs", "ppo.minibatch_size"])
def test_sizes_that_cannot_be_split_among_the_ranks_are_refused(key):
    with pytest.raises(ConfigError, match=f"{key}: 3 cannot be split among 2 ranks"):
        assemble(AgentSpec(), tiny_config(f"{key}=3"), None, None, FirstOfTwo())


def test_the_ranks_of_one_machine_share_its_memory(monkeypatch):
    monkeypatch.setattr(footprint, "usable_memory", lambda: 10**9)
    config = tiny_config("ppo.rollout_steps=6e6")  # 12 million samples of over 100 bytes
    parts = assemble(AgentSpec(), tiny_config(), None, None, FirstOfTwo())
    assert parts.collector.envs.num_envs == 1
    footprint.check_rollout_fits(config, 2)  # a machine each
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(ConfigError, match=r"this process can have 0\.5 GB"):
        footprint.check_rollout_fits(config, 2)
