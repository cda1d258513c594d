"""One suite for every backend: the same episodes, ends, seeds and restarts."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from ppo import load_config
from ppo.envs.opening import open_envs
from tests.harness import column, needs, read_json, tiny_config, trained

pytestmark = pytest.mark.usefixtures("warm_processes")

BACKENDS = ["sync", "process", "native", pytest.param("envpool", marks=needs("envpool"))]
every_backend = pytest.mark.parametrize("backend", BACKENDS)
RIGHT = np.ones(3, np.int64)


def cartpoles(backend, limit):
    config = tiny_config(
        f"env.backend={backend} env.workers=2 env.kwargs.max_episode_steps={limit}"
    )
    return closing(open_envs(config, 3))


def by_physics(observation, action):
    """Where Gymnasium's own CartPole goes from an observation."""
    env = gym.make("CartPole-v1").unwrapped
    env.state = np.float64(observation)
    result, _, terminated, _, _ = env.step(int(action))
    return result, terminated


@every_backend
def test_every_step_is_a_true_transition_and_ends_are_told_apart(backend):
    # Always pushing right topples the pole at step 8, 9, 10 or 11.
    with cartpoles(backend, limit=9) as envs:
        assert (envs.name, envs.idles, envs.time_limit) == (backend, False, 9)
        observations, ages, ends, kept = envs.reset(0), np.zeros(3, int), set(), []
        for _ in range(200):
            step = envs.step(RIGHT)
            ages += 1
            for env in range(3):
                outcome, terminated = by_physics(observations[env], 1)
                np.testing.assert_allclose(step.next_observations[env], outcome, atol=1e-5)
                assert (step.terminated[env], step.truncated[env]) == (terminated, ages[env] == 9)
                ends.add((terminated, ages[env] == 9))
            assert step.rewards.tolist() == [1, 1, 1]
            assert step.started.tolist() == step.ended.tolist()
            assert (np.abs(step.observations[step.ended]) <= 0.05).all()
            assert (step.observations == step.next_observations)[~step.ended].all()
            ages[step.ended], observations = 0, step.observations
            kept += [
                (array, array.copy())
                for array in (step.next_observations, observations, step.truncated)
            ]
    assert len(ends) == 4
    assert all((array == copy).all() for array, copy in kept)


@every_backend
def test_seeds_and_restarting_one_env(backend):
    with cartpoles(backend, limit=4) as envs:
        first, other, again = envs.reset(10), envs.reset(20), envs.reset(10)
        assert (first == again).all()
        assert len({tuple(row) for row in [*first, *other]}) == 6
        before = envs.step(RIGHT).observations.copy()
        before[1:2] = envs.restart(np.array([False, True, False]))
        assert (np.abs(before[1]) <= 0.05).all()
        steps = [envs.step(RIGHT) for _ in range(4)]
        np.testing.assert_allclose(
            steps[0].next_observations, [by_physics(o, 1)[0] for o in before], atol=1e-5
        )
        assert [step.truncated.tolist() for step in steps[2:]] == [[1, 0, 1], [0, 1, 0]]


@every_backend
def test_training_counts_every_step_once(backend):
    agent = trained(f"env.backend={backend} env.workers=1 env.kwargs.max_episode_steps=4")
    assert column(agent.run_dir, "step") == [32, 64, 96, 128]
    assert column(agent.run_dir, "train_return") == column(agent.run_dir, "train_length") == [4] * 4
    assert read_json(agent.run_dir)["backend"] == {"name": backend, "reason": "set by env.backend"}


@needs("ale_py")
@every_backend
def test_atari_has_standard_frames_true_scores_and_whole_games(backend):
    game = [f"env.backend={backend}", "env.id=ALE/SpaceInvaders-v5"]
    with closing(open_envs(load_config("breakout", game), 2)) as envs:
        frames = envs.reset(0)
        assert (frames.shape, frames.dtype) == ((2, 84, 84), np.uint8)
        assert frames.mean() == pytest.approx(12, abs=4)
        steps = []
        while not (steps and steps[-1].ended[0]):
            steps.append(envs.step(np.ones(2, np.int64)))
    assert {step.rewards[0] for step in steps} >= {0, 5, 10}
    assert {step.info["lives"][0] for step in steps} >= {3, 2, 1}
    assert 500 < len(steps) < 1000  # standing and firing lasts about 2,900 frames
    assert steps[-1].terminated[0]
    assert (steps[-1].next_observations[0] != steps[-1].observations[0]).any()
