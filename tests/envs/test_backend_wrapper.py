from contextlib import closing

import numpy as np

from ppo.envs.backend import Backend
from ppo.envs.backend_wrapper import BackendWrapper
from ppo.envs.opening import open_envs
from tests.harness import tiny_config
from tests.mixed_envs import Masked
from tests.toy_envs import Counter

MEMBERS = {name for name in [*vars(Backend), *Backend.__annotations__] if not name.startswith("_")}


def test_every_member_of_the_interface_is_forwarded():
    """One that was left out would silently give the base class's default."""
    assert MEMBERS - vars(BackendWrapper).keys() == set()


def test_fields_follow_the_inner_backend():
    with closing(open_envs(tiny_config(), 2, Masked)) as inner:
        wrapper = BackendWrapper(inner)
        assert wrapper.masks is None
        wrapper.reset(0)
        assert wrapper.masks.tolist() == [env.mask.astype(bool).tolist() for env in inner.envs]
        for name in MEMBERS:
            if not callable(getattr(inner, name)):
                assert getattr(wrapper, name) is getattr(inner, name)


def test_a_subclass_changes_only_what_it_overrides():
    class Doubled(BackendWrapper):
        def __init__(self, inner):
            super().__init__(inner)
            self.env_name = "Doubled"

        def step(self, actions):
            step = super().step(actions)
            step.rewards = 2 * step.rewards
            return step

    with closing(Doubled(open_envs(tiny_config(), 2, Counter))) as envs:
        envs.reset(0)
        step = envs.step(np.zeros(2, int))
        assert (step.rewards.tolist(), step.observations.tolist()) == ([2, 2], [[1], [1]])
        assert envs.restart(np.array([True, False])).tolist() == [[0]]
        assert envs.load_state_dict(envs.state_dict()).tolist() == [[0], [1]]
        assert (envs.env_name, envs.inner.env_name) == ("Doubled", "Counter")
    assert [env.closed for env in envs.envs] == [True, True]
