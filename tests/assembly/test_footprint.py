import pytest

from ppo import ConfigError
from ppo.assembly import footprint
from tests.harness import make_agent
from tests.toy_envs import Frames


def test_a_rollout_that_cannot_fit_is_refused_with_the_estimate(monkeypatch):
    with pytest.raises(
        ConfigError, match=r"1,000,000,000 envs x 16 steps needs at least 1,792\.0 GB"
    ):
        make_agent("env.num_envs=1e9", env=lambda: pytest.fail("an env was built"))
    monkeypatch.setattr(footprint, "usable_memory", lambda: 10**9)
    message = (
        r"about 8\.0 GB, .* 1\.0 GB\. Lower env\.num_envs or ppo\.rollout_steps or env\.markov"
    )
    with pytest.raises(ConfigError, match=message):
        make_agent(
            "ppo.rollout_steps=1000 env.markov_length=4", env=lambda: Frames(shape=(999, 999))
        )
    with pytest.raises(ConfigError, match="network: is too large"):
        make_agent("network.policy=[1e15]")
