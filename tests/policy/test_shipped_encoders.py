import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from ppo import ConfigError, ResidualCNN, SetEncoder
from tests.harness import make_agent, read_json, trained
from tests.mixed_envs import Sampler
from tests.toy_envs import Spot

SMALL_CNN = "{id: 'ppo:ResidualCNN', kwargs: {channels: [4, 4], blocks: 1, width: 16%s}}"


def set_space(slots):
    return spaces.Dict(features=spaces.Box(-1, 1, (slots, 3)), mask=spaces.MultiBinary(slots))


def random_sets():
    """Four stacks of two frames with six slots. The first stack is empty."""
    mask = (torch.rand(4, 2, 6) < 0.6).float()
    mask[0], mask[1:, :, 0] = 0, 1
    return {"features": torch.randn(4, 2, 6, 3), "mask": mask}


def test_the_order_of_entities_moves_their_embeddings_and_nothing_else():
    encoder, sets, order = SetEncoder(set_space(6), layers=2), random_sets(), torch.randperm(6)
    shuffled = {name: part[:, :, order] for name, part in sets.items()}
    assert encoder(sets).shape == (4, 2 * (2 * 64 + 1))
    torch.testing.assert_close(encoder(shuffled), encoder(sets))
    embeddings, present = encoder.embed_entities(sets)
    assert present.equal(sets["mask"][:, -1] == 1)
    expected = embeddings[:, order], present[:, order]
    torch.testing.assert_close(encoder.embed_entities(shuffled), expected)


def test_padding_has_no_influence_and_an_empty_set_gives_zeros():
    encoder, sets = SetEncoder(set_space(6)), random_sets()
    real = sets["mask"] == 1
    spoiled = sets["features"].masked_fill(~real[..., None], torch.nan).requires_grad_()
    found = encoder(sets | {"features": spoiled})
    assert found.equal(encoder(sets))
    assert not found[0].any()
    found.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters())
    assert not spoiled.grad[~real].any()
    bare = sets["features"][1, 0][real[1, 0]][None, None]
    alone = encoder({"features": bare, "mask": torch.ones(bare.shape[:3])})
    torch.testing.assert_close(alone[0], found[1, :129])


def test_the_attention_is_that_of_torch():
    layer = SetEncoder(set_space(6), width=8, heads=2).layers[0]
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    weights = [each.weight for each in (layer.queries, layer.keys, layer.values)]
    attention.in_proj_weight.data, attention.out_proj = torch.cat(weights), layer.output
    vectors, real = torch.randn(3, 6, 8), random_sets()["mask"][1:, 0] == 1
    normed = layer.norm(vectors)
    mixed = vectors + attention(normed, normed, normed, key_padding_mask=~real)[0]
    torch.testing.assert_close(layer(vectors, real[..., None]), mixed + layer.feed_forward(mixed))


def test_a_box_marks_padding_by_a_value_and_a_dict_may_split_the_features():
    sets, encoder = random_sets(), SetEncoder(set_space(6))
    features, mask = sets["features"], sets["mask"]

    def same_weights(space, **kwargs):
        other = SetEncoder(space, **kwargs)
        other.load_state_dict(encoder.state_dict())
        return other

    box = spaces.Box(-1, 1, (6, 3))
    for padding in 0, -1:
        padded = features.masked_fill(mask[..., None] == 0, padding)
        assert same_weights(box, padding=padding)(padded).equal(encoder(sets))
    full = encoder({"features": 0 * features, "mask": torch.ones_like(mask)})
    assert same_weights(box, padding=None)(0 * features).equal(full)
    split = spaces.Dict(
        a=spaces.Box(-1, 1, (6, 2)), b=spaces.MultiBinary(6), alive=spaces.Box(0, 1, (6,))
    )
    parts = {"b": features[..., 2], "a": features[..., :2], "alive": mask}
    assert same_weights(split, mask_key="alive")(parts).equal(encoder(sets))


@pytest.mark.parametrize(
    ("kind", "space", "kwargs", "message"),
    [
        (SetEncoder, spaces.Box(0, 1, (3,)), {}, r"needs a Box of \[entity, feature\]"),
        (SetEncoder, set_space(2), {"mask_key": "alive"}, "needs a part 'alive'"),
        (SetEncoder, set_space(2), {"mask_key": "features"}, r"needs a mask of \[entity\]"),
        (SetEncoder, set_space(2), {"width": 6}, "multiple of heads"),
        (SetEncoder, set_space(2), {"layers": "2"}, "layers must be a whole number"),
        (ResidualCNN, spaces.Box(0, 1, (3,)), {}, "needs an image"),
        (ResidualCNN, spaces.Box(0, 1, (8, 8)), {"pooling": "max"}, "flatten or average"),
        (ResidualCNN, spaces.Box(0, 1, (8, 8)), {"channels": 16}, "must list"),
        (ResidualCNN, spaces.Box(0, 1, (8, 8)), {"channels": [4, 0]}, r"channels\[1\]"),
    ],
)
def test_bad_arguments_are_refused(kind, space, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        kind(space, **kwargs)


@pytest.mark.parametrize("pooling", ["flatten", "average"])
def test_the_cnn_computes_the_papers_stage(pooling):
    encoder = ResidualCNN(spaces.Box(0, 1, (9, 7, 3)), [5], blocks=1, width=6, pooling=pooling)
    images = torch.rand(4, 2, 9, 7, 3)
    found = encoder(images)
    entry, first, second = (each for each in encoder.modules() if isinstance(each, nn.Conv2d))
    maps = functional.max_pool2d(entry(images.permute(0, 1, 4, 2, 3).reshape(4, 6, 9, 7)), 3, 2, 1)
    pixels = (maps + second(first(maps.relu()).relu())).relu().permute(0, 2, 3, 1)
    flat = pixels.reshape(4, -1) if pooling == "flatten" else pixels.mean((1, 2))
    torch.testing.assert_close(found, encoder.output(flat).relu())


@pytest.mark.parametrize(
    ("shape", "options", "channels"),
    [
        ((8, 9), "env.markov_length=4", 4),
        ((3, 8, 9), "", 3),
        ((5, 8, 9), "network.image_channels=last", 9),
        ((2, 8, 9, 3), "env.markov_length=2", 12),
        ((3, 4, 4), "network.image_symbols=5", 15),
        ((8, 9, 3), "env.grayscale=true env.resize=[4,6]", 1),
    ],
)
def test_the_cnn_finds_the_channels(shape, options, channels):
    env = Sampler(spaces.Box(0, 4, shape, np.uint8))
    encoders = f"network.encoders={{observation: {SMALL_CNN % ''}}}"
    agent = make_agent(encoders, options, "env.num_envs=1", env=lambda: env)
    conv = next(each for each in agent.network.modules() if isinstance(each, nn.Conv2d))
    assert conv.weight.shape[1] == channels


def test_the_cnn_learns_where_a_square_is_on_the_fused_engine():
    agent = trained(
        f"network.encoders={{observation: {SMALL_CNN % ''}}} network.shared=true run.engine=fused",
        "ppo.total_steps=1536 ppo.rollout_steps=32 ppo.minibatch_size=32 ppo.learning_rate=0.003",
        "eval.test_episodes=20",
        env=Spot,
    )
    facts = read_json(agent.run_dir)
    assert facts["engine"]["name"] == facts["acting_engine"]["name"] == "fused"
    assert facts["final"]["mean_return"] > 0.9


@pytest.mark.soak
def test_average_pooling_runs_on_the_fused_engine():
    encoders = f"network.encoders={{observation: {SMALL_CNN % ', pooling: average'}}}"
    agent = trained(encoders, "run.engine=fused env.markov_length=2", env=Spot)
    assert read_json(agent.run_dir)["engine"]["name"] == "fused"
