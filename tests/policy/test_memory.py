import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import nn

from ppo import PPO, ActorCritic, ConfigError, load_policy
from ppo.policy.memory import Memory, RecurrentState
from ppo.rollout.sampling import draw_epochs
from tests.harness import make_agent, trained
from tests.mixed_envs import Cue, play

both = pytest.mark.parametrize("kind", ["gru", "lstm"])


@both
def test_sequences_match_torchs_cells_and_restart_from_what_was_stored(kind):
    memory, features = Memory(kind, [3, 5], 4), [torch.randn(6, 3), torch.randn(6, 5)]
    for parameter in memory.parameters():
        parameter.data.normal_()
    stored, continues = torch.randn(6, memory.size), torch.tensor([[0, 1, 1], [0, 0, 1]]).bool()
    outputs, after = memory(features, RecurrentState(stored, continues))
    for index, (ours, inputs) in enumerate(zip(memory.cells, features, strict=True)):
        cell = (nn.GRUCell if kind == "gru" else nn.LSTMCell)(inputs.shape[1], 4)
        cell.weight_ih, cell.bias_ih = ours.input.weight, ours.input.bias
        cell.weight_hh, cell.bias_hh = ours.hidden.weight, ours.hidden.bias
        for sample, goes_on in enumerate(continues.flatten()):
            if not goes_on:
                state = stored[sample].chunk(2)[index].split(4)
            state = (
                cell(inputs[sample], state) if kind == "lstm" else [cell(inputs[sample], *state)]
            )
            torch.testing.assert_close(outputs[index][sample], state[0])
        torch.testing.assert_close(after[1].chunk(2)[index], torch.cat(list(state)))


@pytest.mark.parametrize("kind", ["lstm", pytest.param("gru", marks=pytest.mark.soak)])
def test_a_cue_is_remembered_across_rollouts_and_by_the_loaded_policy(kind):
    options = "env.num_envs=16 ppo.rollout_steps=8 ppo.total_steps=6000 ppo.minibatch_size=64"
    learning = "ppo.epochs=4 ppo.learning_rate=5e-3 eval.episodes=32 network.memory_size=16"
    agent = make_agent(options, learning, f"network.memory={kind}", env=Cue)
    assert agent.train().mean_return == 1
    assert play(load_policy(agent.run_dir), Cue(), 10) == 1


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("truncate", [False, True])
def test_memory_clears_at_every_end_and_sequences_repeat_what_was_played(truncate, mode):
    makers = [lambda n=n: Cue(n, truncate) for n in (3, 7)]
    env = SyncVectorEnv(makers, autoreset_mode=mode) if mode else makers[0]
    agent = make_agent("network.memory=lstm ppo.sequence_length=8 ppo.minibatch_size=16", env=env)
    agent.network.action_head.logits.weight.data.normal_()
    for _ in range(2):
        rollout = agent.collect()
        first_steps = rollout.observations[..., 0] != 0
        assert (rollout.memory[:-1].any(-1) != first_steps)[rollout.valid].all()
    agent.estimate(rollout)
    epoch = draw_epochs(rollout.valid, agent.samples.priorities, agent.config.ppo)[0]
    assert set(epoch.flatten().tolist()) == set(rollout.valid.flatten().nonzero()[:, 0].tolist())
    for indices in epoch:
        batch = agent.samples.select(indices)
        carried = batch.recall.continues.clone()
        carried[:, 0] = False
        assert carried.sum() >= 6
        batch.memory[carried.flatten()] = 99  # which must come from the step before instead
        output = agent.forward(batch)
        torch.testing.assert_close(output.log_prob, batch.old_log_probs)
        torch.testing.assert_close(output.value, batch.old_values)


def test_a_truncated_episode_bootstraps_with_its_own_memory():
    options = "network.memory=gru ppo.normalize_observations=false"
    agent = make_agent(options, env=lambda: Cue(3, truncate=True))
    rollout = agent.collect()
    episode = torch.cat([rollout.states[3:6, 1], rollout.next_states[5:6, 1]])
    recall = RecurrentState(torch.zeros(4, 128), torch.ones(1, 4, dtype=torch.bool))
    torch.testing.assert_close(
        agent.network(episode, recall).value[1:], rollout.next_values[3:6, 1]
    )


def test_a_policy_clears_the_memory_of_the_envs_named():
    policy = make_agent("env.id=Pendulum-v1 network.memory=gru").policy
    observations = [[1, 0, 3], [1, 0, 3]]
    first = policy.act(observations)
    policy.reset([1])
    second = policy.act(observations)
    assert (second == first).flatten().tolist() == [False, True]
    with pytest.raises(ValueError, match=r"remembers the past of 2 envs"):
        policy.act([1, 0, 3])


def test_the_critics_memory_follows_the_value_rate():
    agent = make_agent("network.memory=gru")
    policy, value = ({*group["params"]} for group in agent.optimizer.param_groups)
    first, second = ({*cell.parameters()} for cell in agent.network.memory.cells)
    assert (first <= policy, second <= value) == (True, True)


def test_mistakes():
    class Network(ActorCritic):
        def forward(self, states):
            return super().forward(states)

    with pytest.raises(
        ConfigError, match=r"network\.memory: needs Network\.forward\(self, states, "
    ):
        trained("network.memory=gru", cls=type("Agent", (PPO,), {"network_class": Network}))
    with pytest.raises(ConfigError, match=r"ppo\.minibatch_size: .* 32 is not a multiple"):
        make_agent("network.memory=gru ppo.sequence_length=5")
    with pytest.raises(ConfigError, match=r"ppo\.sequence_length: 32 is more than"):
        make_agent("network.memory=gru ppo.sequence_length=32")
    agent = make_agent(
        "network.memory=GRU ppo.minibatch_size=30", env=lambda: gym.make("Acrobot-v1")
    )
    assert agent.config.ppo.sequence_length == 15
