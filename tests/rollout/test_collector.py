import numpy as np
import pytest
import torch

from ppo import PPOWarning, visualize_markov_state
from tests.harness import Recording, column, events, make_agent, same_weights, trained
from tests.toy_envs import Counter, Frames, Reporting

RAW = "env.num_envs=1 ppo.normalize_observations=false ppo.normalize_rewards=false"


def test_truncation_bootstraps_from_the_last_observation_and_stops_the_trace():
    agent = make_agent(RAW, "network.policy=[] ppo.gamma=0.5 ppo.gae_lambda=1", env=Counter)
    with torch.no_grad():
        agent.network.value_head.weight.fill_(8)  # the value is 8 x the observation
    rollout = agent.collect()
    assert rollout.next_states[:4].flatten().tolist() == [1, 2, 3, 1]
    assert rollout.next_values[:4, 0].tolist() == [8, 16, 24, 8]
    assert rollout.next_values[-1, 0] == 8
    _, returns = agent.compute_advantages(rollout)
    assert returns[:3, 0].tolist() == [1 + 0.5 + 0.25 + 3, 1 + 0.5 + 6, 1 + 12]


@pytest.mark.parametrize("length", [1, 2])
def test_an_env_that_edits_one_array_in_place(length):
    agent = make_agent(RAW, f"env.markov_length={length}", env=lambda: Counter(in_place=True))
    rollout = agent.collect()
    assert rollout.observations[:5].flatten().tolist() == [0, 1, 2, 0, 1]
    assert rollout.final_states[0, -1].item() == 3


def test_stacks_hold_nothing_of_the_last_episode_and_are_stored_as_bytes():
    agent = make_agent("env.num_envs=1 env.markov_length=4", env=Frames)
    rollout = agent.collect()
    assert rollout.states.dtype == rollout.observations.dtype == torch.uint8
    assert rollout.states[:5, 0, :, 0, 0].tolist() == [
        [10, 10, 10, 10],
        [10, 10, 10, 11],
        [10, 10, 11, 12],
        [20, 20, 20, 20],
        [20, 20, 20, 21],
    ]
    assert rollout.final_states[0, :, 0, 0].tolist() == [10, 11, 12, 13]
    picture = np.asarray(visualize_markov_state(agent.policy.picture_of(rollout.states[2])[""]))
    assert picture[0, 10 :: picture.shape[1] // 4].tolist() == [10, 10, 11, 12]


def test_the_raw_sample_is_stored_and_the_env_gets_the_bounded_copy():
    make = Recording(lambda: Counter(box=(-0.1, 0.1)))
    raw = make_agent(RAW, "ppo.std=1 ppo.rollout_steps=64", env=make).collect().actions.flatten()
    assert raw.abs().max() > 1
    played = np.ravel(make.envs[0].actions)
    np.testing.assert_allclose(played, np.clip(0.1 * raw.numpy(), -0.1, 0.1), rtol=1e-6)


def test_action_repeat_sums_rewards_and_stops_at_the_end_of_an_episode():
    make = Recording(lambda: Counter(length=5))
    rollout = make_agent(RAW, "env.action_repeat=3", env=make).collect()
    assert rollout.rewards[:4, 0].tolist() == [3, 2, 3, 2]
    assert rollout.observations[:4].flatten().tolist() == [0, 3, 0, 3]
    assert make.envs[0].actions[:5] == rollout.actions[[0, 0, 0, 1, 1], 0].tolist()


def test_scores_are_in_the_envs_own_rewards():
    options = "ppo.normalize_rewards=true eval.every=64 env.score_range=[0,4000]"
    agent = make_agent(options, env=lambda: Counter(length=10, reward=100))
    assert agent.train().mean_return == 1000
    for kind in "train", "eval":
        assert set(column(agent.run_dir, f"{kind}_return")) == {1000}
        assert set(column(agent.run_dir, f"{kind}_normalized_score")) == {0.25}


def test_success_and_chosen_info_keys_are_logged():
    with pytest.warns(PPOWarning, match="names 'absent', but no step's info held it"):
        agent = trained("env.info_keys=[t,absent]", env=lambda: Reporting(length=4))
    assert column(agent.run_dir, "train_success") == [0.5] * 4
    assert [event.value for event in events(agent.run_dir).Scalars("info/t")] == [2.5] * 4


def test_a_stuck_env_is_counted_and_warned_of_once():
    with pytest.warns(PPOWarning, match="env 0 has not changed for 10 steps") as caught:
        agent = trained("env.stuck.patience=10", env=lambda: Counter(length=32, slope=0))
    assert len(caught) == 1
    counts = events(agent.run_dir).Scalars("diagnostics/stuck")
    assert [event.value for event in counts] == [2, 0, 2, 0]
    assert set(column(agent.run_dir, "train_length")) == {32}


def test_short_episodes_of_one_observation_are_not_stuck():
    agent = trained("env.stuck.patience=5", env=lambda: Counter(length=4, slope=0))
    assert set(column(agent.run_dir, "diagnostics_stuck")) == {0}


def test_a_stuck_env_can_be_truncated_and_reset():
    make = Recording(lambda: Counter(length=99, slope=0))
    agent = make_agent(RAW, "env.stuck={patience: 5, action: truncate}", env=make)
    rollout = agent.collect()
    assert rollout.truncated[:, 0].nonzero().flatten().tolist() == [4, 9, 14]
    assert not rollout.terminated.any()
    assert len(make.envs[0].seeds) == 4
    assert agent.collector.take_metrics()["train/length"] == 5


def test_a_lost_life_ends_the_return_but_not_the_episode():
    class Lives(Counter):
        def info(self):
            return {"lives": 3 - self.t // 2}

    agent = make_agent(RAW, "env.terminal_on_life_loss=true", env=lambda: Lives(5))
    rollout = agent.collect()
    assert rollout.terminated[:10, 0].nonzero().flatten().tolist() == [1, 3, 6, 8]
    assert rollout.next_states[:6].flatten().tolist() == [1, 2, 3, 4, 5, 1]
    assert agent.collector.take_metrics()["train/return"] == 5


def test_acting_on_a_host_copy_changes_nothing():
    agent = make_agent()
    agent.collector.actor.on_a_copy = True
    agent.train()
    assert same_weights(agent.policy.state_dict(), trained().policy.state_dict())
