"""The examples of further critics and curricula, on tiny budgets and on the fused engine."""

import pytest

from ppo import PPO, load_config
from tests.harness import ROOT, column, needs

BRIEF = ["run.engine=fused", "run.verbose=false", "eval.episodes=1", "eval.test_episodes=1"]


def run_example(name, *overrides):
    agent = PPO(load_config(ROOT / "examples" / f"{name}.yaml", [*BRIEF, *overrides]))
    result = agent.train()
    assert agent.engine.name == "fused"
    return agent.run_dir, result


@needs("mujoco")
def test_the_lagrange_multiplier_follows_the_excess_cost():
    always_too_fast = "env.wrappers=[{id: speed_limit:SpeedLimit, kwargs: {limit: -99}}]"
    short = "env.num_envs=2 env.kwargs.max_episode_steps=50 ppo.rollout_steps=50 env.backend=sync"
    run, result = run_example("lagrangian", always_too_fast, *short.split(), "ppo.total_steps=300")
    assert result.critic_returns == {"cost": [50]}
    step = 0.035 * (50 / 12.5 - 1)
    assert column(run, "schedule_cost_weight") == pytest.approx([0, -step, -2 * step])


def test_rnd_learns_its_predictor_and_both_heads():
    run, _ = run_example("rnd", "ppo.total_steps=8192")
    errors = column(run, "loss_predictor")
    assert errors[-1] < errors[0] / 5
    assert column(run, "update_explained_variance_novelty")[-1] > 0


def test_the_curriculum_advances_while_evaluation_plays_the_whole_maze():
    run, result = run_example("curriculum", "ppo.total_steps=8192")
    distances = column(run, "curriculum_distance")
    assert distances == sorted(distances)
    assert distances[0] == 2 < 8 <= distances[-1]
    assert result.mean_length >= 58
