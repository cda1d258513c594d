from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ppo import PPO, ConfigError, PPOWarning
from tests.harness import column, make_agent, trained
from tests.toy_envs import Counter, Reporting

MODES = list(AutoresetMode)


class Spy(PPO):
    def on_train_start(self):
        self.seen = set()

    def losses(self, batch, output):
        times, envs = batch.indices // 2, batch.indices % 2
        self.seen |= set(self.rollout.observations[times, envs].flatten().tolist())
        return super().losses(batch, output)

    def compute_rewards(self, rollout):
        self.rollout = rollout
        return rollout.rewards


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", MODES)
def test_no_reset_step_reaches_a_loss_a_normaliser_or_the_step_count(mode, vector):
    envs = vector([Reporting] * 2, autoreset_mode=mode)
    agent = make_agent(
        "ppo.total_steps=96 ppo.rollout_steps=12",
        "env.info_keys=[t]",
        cls=Spy,
        env=envs,
        eval_env=Counter,
    )
    agent.train()
    assert agent.steps == sum(envs.get_attr("total"))
    assert set(column(agent.run_dir, "train_return")) == {3}
    assert set(column(agent.run_dir, "train_length")) == {3}
    assert set(column(agent.run_dir, "info_t")) == {2}
    assert np.mean(column(agent.run_dir, "train_success")) == pytest.approx(0.5, abs=0.01)
    assert agent.seen == {0, 1, 2}
    normalizer = agent.policy.normalizer
    assert normalizer.count == agent.steps
    assert (normalizer.mean.item(), normalizer.variance.item()) == pytest.approx((1, 2 / 3))
    assert agent.reward_scaler.moments.count == agent.steps
    assert min(column(agent.run_dir, "schedule_learning_rate")) > 0
    assert not envs.closed
    envs.close()


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_transitions_of_plain_envs(mode):
    def transitions(env):
        options = "env.markov_length=2 ppo.normalize_observations=false"
        rollout = make_agent(options, env=env).collect()
        parts = rollout.states, rollout.next_states, rollout.rewards, rollout.truncated
        return [part[:, 0][rollout.valid[:, 0]][:9].tolist() for part in parts]

    envs = SyncVectorEnv([partial(Counter, in_place=True)] * 2, copy=False, autoreset_mode=mode)
    assert transitions(envs) == transitions(Counter)


def test_a_final_observation_overwritten_in_a_worker_is_reported():
    envs = AsyncVectorEnv([partial(Counter, in_place=True)], autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.warns(PPOWarning, match="reuses one array"):
        make_agent(env=envs).collect()
    envs.close()


@pytest.mark.parametrize("mode", MODES)
def test_stuck_envs_are_truncated_in_every_mode(mode):
    envs = SyncVectorEnv([partial(Counter, 99, slope=0), Counter], autoreset_mode=mode)
    rollout = make_agent("env.stuck={patience: 5, action: truncate}", env=envs).collect()
    assert rollout.truncated[:, 0].nonzero().flatten().tolist() == [4, 9, 14]
    assert set(rollout.steps[:, 1][rollout.truncated[:, 1]].remainder(3).tolist()) == {0}


@pytest.mark.parametrize("mode", MODES)
def test_evaluations_that_borrow_the_vector_env_spoil_no_training_episode(mode):
    envs = SyncVectorEnv([partial(Counter, length=5)] * 3, autoreset_mode=mode)
    agent = trained("eval.every=40", env=envs)
    assert agent.config.env.num_envs == 3
    assert set(column(agent.run_dir, "train_length") + column(agent.run_dir, "eval_length")) == {5}


def test_rollouts_of_one_step_survive_a_reset_step():
    agent = trained("ppo.rollout_steps=1 ppo.total_steps=6", env=SyncVectorEnv([Counter]))
    assert column(agent.run_dir, "step") == [1, 2, 3, 3, 4, 5, 6]


def test_native_cartpole_pays_one_for_every_counted_step():
    agent = trained("ppo.total_steps=512", env=gym.make_vec("CartPole-v1", 4))
    assert column(agent.run_dir, "train_return") == column(agent.run_dir, "train_length") != []


@pytest.mark.parametrize(
    "override", ["env.action_repeat=2", "env.wrappers=[ClipReward]", "env.stuck.action=truncate"]
)
def test_keys_that_need_single_envs_are_refused(override):
    with pytest.raises(ConfigError, match=f"{override.partition('=')[0]}: cannot be applied"):
        make_agent(override, env=gym.make_vec("CartPole-v1", 2))
