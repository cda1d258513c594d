import numpy as np
import pytest
from gymnasium import spaces

from ppo import ConfigError
from ppo.arrays import named
from ppo.assembly import footprint
from tests.harness import make_agent
from tests.mixed_envs import Masked, Sampler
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


MIXED = spaces.Dict(
    single=spaces.Box(-1, 1, (3,)),
    double=spaces.Box(-1, 1, (5,), np.float64),
    image=spaces.Box(0, 255, (6, 6, 3), np.uint8),
    bits=spaces.MultiBinary(7),
    item=spaces.Discrete(9),
)


def allocated_bytes(*members):
    """Count the memory behind some members of a rollout. A view adds nothing to its base."""
    tensors = [part for member in members if member is not None for part in named(member).values()]
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize(
    ("options", "env"),
    [
        ("env.markov_length=3 network.memory=lstm", lambda: Sampler(MIXED, MIXED["single"])),
        ("ppo.normalize_observations=false env.grayscale=true", lambda: Sampler(MIXED)),
        ("network.memory=gru network.shared=true", Masked),
    ],
)
def test_the_estimate_is_what_a_rollout_allocates(options, env):
    sizes = []
    for steps in 16, 32:
        agent = make_agent(options, f"ppo.rollout_steps={steps}", env=env)
        rollout = agent.collect()
        copied_by_score = allocated_bytes(rollout.actions, rollout.masks, rollout.memory)
        sizes.append(allocated_bytes(rollout.observations, rollout.timeline) + 2 * copied_by_score)
    more_samples = 16 * 2
    assert sizes[1] - sizes[0] == more_samples * footprint.sample_bytes(agent.network.spec)
