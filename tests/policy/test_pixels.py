import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from PIL import Image

from ppo import PPO, ConfigError, load_config, load_policy
from ppo.policy import network
from ppo.spaces.images import ImageTransform
from tests.harness import make_agent
from tests.toy_envs import Frames, Spot

CONV = "{out_channels: 8, kernel_size: 4, stride: 2, padding: 1}"


def test_the_nature_cnn_is_the_default_for_images():
    agent = PPO({"env": {"markov_length": 4}}, env=lambda: Frames(shape=(84, 84)))
    layers = [8 * 8 * 4 * 32 + 32, 4 * 4 * 32 * 64 + 64, 3 * 3 * 64 * 64 + 64, 3136 * 512 + 512]
    assert sum(each.numel() for each in agent.network.parameters()) == sum(layers) + 513 * (2 + 1)
    assert agent.network.multiply_adds() == 400 * 8192 + 81 * 32768 + 49 * 36864 + 3136 * 512
    assert agent.config.network.activation == "relu"
    conv = agent.network.policy_body[1]
    assert conv.weight.is_contiguous(memory_format=torch.channels_last)
    assert PPO(env=lambda: Frames(shape=(7, 7, 3))).config.network.policy == [64, 64]


def count_unseen_pixels(shape, defaults):
    config = {"ppo": {"defaults": defaults}, "env": {"backend": "sync", "num_envs": 1}}
    agent = PPO(config, env=lambda: Frames(shape=shape))
    agent.close()
    convs = [each for each in agent.network.modules() if isinstance(each, torch.nn.Conv2d)]
    seen = image = torch.ones(1, 1, *shape, requires_grad=True)
    for conv in convs:
        kernel = torch.ones(1, 1, *conv.kernel_size)
        seen = torch.nn.functional.conv2d(seen, kernel, None, conv.stride, conv.padding)
    seen.sum().backward()
    return int((image.grad == 0).sum())


@pytest.mark.parametrize(
    ("shape", "read_unpadded"), [((40, 40), 36 * 36), ((43, 64), 36 * 60), ((44, 37), 44 * 36)]
)
def test_the_default_cnn_sees_every_pixel(shape, read_unpadded):
    assert count_unseen_pixels(shape, defaults=2) == 0
    assert count_unseen_pixels(shape, defaults=1) == shape[0] * shape[1] - read_unpadded


def test_images_are_played_and_scored_in_chunks_of_a_minibatch(monkeypatch):
    monkeypatch.setattr(network, "_NUMBERS_PER_CHUNK", 1)
    options = "env.num_envs=5 ppo.minibatch_size=3 ppo.rollout_steps=7"
    agent, sizes = make_agent(options, env=Frames), set()
    hook = agent.network.encoder.register_forward_hook(lambda _, __, out: sizes.add(len(out)))
    rollout = agent.collect()
    hook.remove()
    assert max(sizes) == 3
    now, later = (
        agent.network(each.flatten(0, 1)) for each in (rollout.states, rollout.next_states)
    )
    torch.testing.assert_close(rollout.values.flatten(), now.value)
    torch.testing.assert_close(rollout.next_values.flatten(), later.value)
    torch.testing.assert_close(
        rollout.log_probs.flatten(), now.distribution.log_prob(rollout.actions.flatten())
    )


def test_channels_first_and_last_are_one_network():
    agents = [
        make_agent(f"network.policy=[{CONV}] env.markov_length=2", env=lambda f=first: Spot(f))
        for first in (False, True)
    ]
    last, first = (agent.collect() for agent in agents)
    assert (last.states.dtype, first.states.shape[2:]) == (torch.uint8, (2, 3, 36, 36))
    torch.testing.assert_close(last.values, first.values)


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param([], marks=pytest.mark.soak),
        ["env.grayscale=true", "env.resize=[12,12]", f"network.policy=[{CONV},32]"],
    ],
    ids=["nature", "small and gray"],
)
def test_a_cnn_learns_a_pixel_task_and_its_policy_takes_the_envs_own_pictures(overrides):
    short = "ppo.total_steps=3072 ppo.rollout_steps=16 ppo.minibatch_size=64 ppo.epochs=4"
    agent = PPO(load_config(None, [*short.split(), "eval.every=0", *overrides]), env=Spot)
    agent.train()
    env, policy = Spot(), load_policy(agent.run_dir)
    rewards = [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(50)]
    assert np.mean(rewards) >= 0.9


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("gray", [False, True])
def test_grayscale_and_resize_agree_with_pillow(gray, first):
    picture = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    image = Image.fromarray(picture).convert("L" if gray else "RGB")
    expected = np.asarray(image.resize((10, 12), Image.Resampling.BILINEAR), int)
    if first:
        picture = picture.transpose(2, 0, 1)
        expected = expected if gray else expected.transpose(2, 0, 1)
    config = load_config({"env": {"grayscale": gray, "resize": [12, 10]}}).env
    transform = ImageTransform(Box(0, 255, picture.shape, np.uint8), config)
    result = transform(torch.tensor(picture)[None])[0].numpy()
    assert transform.space.contains(result)
    assert np.abs(result - expected).max() <= 1


@pytest.mark.parametrize(
    ("overrides", "env", "message"),
    [
        ("env.grayscale=true", None, "env.grayscale: needs image observations"),
        ("env.resize=[8]", Spot, "env.resize: "),
        (f"network.policy=[{CONV}]", None, "network.policy: conv layers need images"),
        (f"network.value=[8,{CONV}]", Spot, "network.value.1: a conv layer cannot follow"),
        ("network.policy=[{out_channels: 1, kernel_size: 40}]", Spot, "its input is only 36 x 36"),
        ("network.policy=[{out_channels: 1, kernel: 4}]", Spot, "Did you mean kernel_size"),
    ],
)
def test_bad_image_settings(overrides, env, message):
    with pytest.raises(ConfigError, match=message):
        make_agent(overrides, env=env)
