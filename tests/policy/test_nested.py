import importlib.util
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from PIL import Image
from torch import nn

from ppo import (
    PPO,
    ConfigError,
    NonFiniteError,
    PPOWarning,
    Vocabulary,
    load_config,
    load_policy,
    show,
)
from ppo.envs import survey
from tests.harness import ROOT, make_agent, same_weights, trained
from tests.mixed_envs import Errand, Sampler, play

pytestmark = pytest.mark.usefixtures("warm_processes")

ERRAND = "env.id=tests.mixed_envs:Errand network.memory=gru network.memory_size=32"
# With these, an agent need not first play hundreds of episodes to find the env's words.
WORDS = "network.vocabulary=[take, the, lit, left, one, ',', not, wait] network.max_tokens=10"
VECTOR = spaces.Box(-1, 1, (2,))


@pytest.mark.soak
def test_one_agent_learns_with_a_dict_text_masks_and_memory_at_once():
    options = "env.num_envs=16 ppo.total_steps=7000 ppo.minibatch_size=128 ppo.epochs=4"
    learning = "ppo.learning_rate={initial_value: 8e-3} ppo.sequence_length=4 ppo.entropy_coef=0.01"
    network = "network.policy=[32] network.shared=true"
    agent = make_agent(ERRAND, options, learning, network, "eval.episodes=64")
    assert agent.train().success_rate == 1
    policy = load_policy(agent.run_dir)
    assert policy.vocabulary == Vocabulary.from_texts([*Errand.ORDERS, "wait"])
    assert play(policy, Errand(), 20) == 1


def test_workers_and_the_saved_config_repeat_that_run():
    options = f"{ERRAND} {WORDS} env.num_envs=3 env.markov_length=2 ppo.priority_exponent=0.5"
    here = trained(options)
    in_workers = trained(options, "env.backend=process env.workers=2")
    again = PPO(here.run_dir / "config.yaml")
    again.train()
    for other in in_workers, again:
        assert same_weights(here.policy.state_dict(), other.policy.state_dict())


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_carries_it_all(mode):
    class Flat(Errand):  # Gymnasium cannot batch an info that holds None
        def observe(self):
            observation, info = super().observe()
            return observation, {"action_mask": {"lamp": info["action_mask"]["lamp"]}}

    agent = make_agent(ERRAND, WORDS, env=SyncVectorEnv([Flat] * 2, autoreset_mode=mode))
    rollout = agent.collect()
    assert set(rollout.observations["view.t"][rollout.valid].flatten().tolist()) == {0, 1, 2}
    assert (rollout.masks[rollout.valid].sum(1) == 2).all()
    assert agent.train().mean_length == 3


def test_each_part_has_its_own_encoder_and_the_images_stay_bytes():
    space = spaces.Dict(
        camera=spaces.Box(0, 255, (48, 40, 3), np.uint8),
        joints=spaces.Box(999, 1001, (3,)),
        item=spaces.Discrete(5000),
        order=spaces.Text(5, charset="ab "),
    )
    text = {"tokens": "characters", "vocabulary": ["a", "b", " "], "max_tokens": 5}
    config = {"network": text, "env": {"grayscale": True, "num_envs": 2}}
    config |= {"ppo": {"rollout_steps": 32}, "run": {"engine": "eager"}}
    with closing(PPO(config, env=lambda: Sampler(space))) as agent:
        rollout = agent.collect()
    kinds = [type(module) for module in agent.network.encoder.modules()]
    assert (kinds.count(nn.Conv2d), kinds.count(nn.Embedding)) == (3, 2)
    assert agent.network.input_shape == (1, 64 * 3 * 2 + 32 + 3 + 32)  # padded to 52 x 44
    camera = rollout.states["camera"]
    assert (camera.shape, camera.dtype) == ((32, 2, 1, 48, 40), torch.uint8)
    assert rollout.states["joints"].mean().abs() < 0.5 < 999 < rollout.observations["joints"].mean()


def test_a_privileged_critic_sees_what_the_loaded_policy_can_do_without():
    space = spaces.Dict(sensors=VECTOR, truth=spaces.Dict(a=VECTOR, b=spaces.Discrete(3)))
    options = "network.policy_keys=[sensors] network.memory=gru"
    agent = trained(options, env=lambda: Sampler(space, spaces.Box(-1, 1, (1,))))
    agent.samples.states["truth.a"].add_(1)
    changed = agent.forward(agent.samples)
    agent.samples.states["truth.a"].sub_(1)
    output = agent.forward(agent.samples)
    assert output.log_prob.equal(changed.log_prob)
    assert (output.value != changed.value).all()

    policy, observation = load_policy(agent.run_dir), space.sample()
    action = policy.fork().act(observation)
    assert policy.fork().act({"sensors": observation["sensors"]}) == action
    with pytest.raises(ValueError, match="lacks the key 'sensors'"):
        policy.act({"truth": observation["truth"]})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("network.policy_keys=[veiw]", r"network\.policy_keys: .* no part 'veiw'\. Did you mean"),
        (
            "network.value_keys=[order] network.shared=true",
            r"value_keys: .*network\.shared: false",
        ),
        ("network.policy_keys=[]", r"network\.policy_keys"),
        ("env.id=CartPole-v1 network.value_keys=[0]", "needs Dict or Tuple observations"),
        (
            "network.policy_keys=[order] network.policy=[{out_channels: 1, kernel_size: 1}]",
            "need an",
        ),
        ("network.vocabulary=nowhere.txt", r"network\.vocabulary: cannot read .*nowhere\.txt"),
    ],
)
def test_mistakes(overrides, message):
    with pytest.raises(ConfigError, match=message):
        make_agent(overrides if "env.id" in overrides else f"{ERRAND} {WORDS} {overrides}")


def test_a_given_vocabulary_is_saved_and_each_unknown_word_is_reported_once():
    Path("words.txt").write_text("\ufeff[PAD]\r\ntake\r\nthe\r\n\r\nlit\nleft\none\n,\nno\n1\n")
    with pytest.warns(PPOWarning, match="not in the vocabulary") as caught:
        agent = trained(ERRAND, "network.vocabulary=words.txt")
    assert sorted(str(warning.message).split()[2] for warning in caught) == ["'not'", "'wait'"]
    Path("words.txt").unlink()
    words = Vocabulary(["take", "the", "lit", "left", "one", ",", "no", "1"])
    assert load_policy(agent.run_dir).vocabulary == words
    for source in agent.run_dir / "config.yaml", {"network": {"vocabulary": words}}:
        assert load_config(source).network.vocabulary == list(words)


def test_a_nan_is_reported_with_its_key():
    class Broken(Errand):
        def step(self, action):
            observation, *rest = super().step(action)
            observation["view"]["t"][0] = np.nan
            return observation, *rest

    with pytest.raises(NonFiniteError, match=r"observation/view\.t is NaN in env 0 at its step 1"):
        trained(WORDS, env=Broken)


@pytest.mark.parametrize("agent", ["auxiliary_loss:AuxiliaryPPO", "intrinsic_reward:CuriousPPO"])
def test_the_example_subclasses_take_all_of_it(agent):
    options = f"python_path=[{ROOT / 'examples'}] agent={agent}"
    assert make_agent(ERRAND, WORDS, options).train().mean_length == 3


@pytest.mark.skipif(not importlib.util.find_spec("minigrid"), reason="needs minigrid")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("MiniGrid-GoToDoor-5x5-v0", "purple door"),
        pytest.param("BabyAI-GoToLocalS5N2-v0", "a grey key", marks=pytest.mark.soak),
    ],
)
def test_missions_need_no_wrapper(name, words, capsys, monkeypatch):
    monkeypatch.setattr(survey, "_QUIET_EPISODES", 32)
    agent = trained(f"env.id={name} env.backend=process env.workers=2 ppo.total_steps=32")
    policy = load_policy(agent.run_dir)
    assert Vocabulary.UNK not in policy.vocabulary.encode(words)
    assert policy.config.network.image_symbols == 11
    assert policy.act(gym.make(name).reset(seed=0)[0]) in range(7)
    assert show.main([str(agent.run_dir), "-o", "state.png"]) == 0
    assert "a state of direction, image, mission" in capsys.readouterr().out
    assert Image.open("state.png").height > 200
