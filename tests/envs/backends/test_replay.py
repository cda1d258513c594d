import numpy as np
import pytest

from ppo.envs.backends.replay import ReplayLog


@pytest.mark.parametrize("limit", [300, 10_000])
def test_it_holds_each_episodes_actions_however_long_and_across_an_adoption(limit):
    generator, replay_log, expected = (
        np.random.default_rng(0),
        ReplayLog([0, 1, 2], limit),
        [[], [], []],
    )
    for env in range(3):
        replay_log.begin(env)
    for step in range(3000):
        actions = generator.integers(99, size=3)
        replay_log.note(actions)
        for env, ends in enumerate(generator.random(3) < [0.2, 0.004, 0.001]):
            expected[env] = [] if ends else [*expected[env], actions[env]]
            if ends:
                replay_log.begin(env)
        entries = replay_log.entries()
        for entry, played in zip(entries, expected, strict=True):
            kept = None if entry["actions"] is None else entry["actions"].tolist()
            assert entry["steps"] == len(played)
            assert kept == (played if 0 < len(played) <= limit else None)
        if step in (100, 1700) and all(len(played) <= limit for played in expected):
            replay_log = ReplayLog([0, 1, 2], limit)
            replay_log.adopt(entries)
