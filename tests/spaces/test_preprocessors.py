import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from ppo import ConfigError, PPOWarning, Vocabulary, get_preprocessor
from ppo.spaces.saving import space_from_data, space_to_data
from tests.random_spaces import leaves, random_space

PAIR = spaces.Box(0, 9, (2,))


def read_back(numbers, space):
    """Take one part's member off the front of a flat encoding, by the manual's description."""

    def take(count):
        return np.array([numbers.pop(0) for _ in range(count)])

    if isinstance(space, spaces.Text):
        characters = ["", "?", "?", *sorted(space.character_set)]
        return "".join(characters[int(each)] for each in take(space.max_length))
    if isinstance(space, spaces.Discrete):
        return space.start + (take(1)[0] if space.n > 1024 else take(space.n).argmax())
    if isinstance(space, spaces.MultiDiscrete):
        return space.start + np.reshape([take(n).argmax() for n in space.nvec.flat], space.shape)
    scale = 255 if space.dtype == np.uint8 else 1
    return scale * take(int(np.prod(space.shape))).reshape(space.shape)


@pytest.mark.parametrize("seed", range(60))
def test_encoding_any_nested_space_loses_nothing(seed):
    space = random_space(seed, text=True)
    flat, stack = get_preprocessor(space), get_preprocessor(space, "stack")
    members = [space.sample() for _ in range(3)]
    vectors = np.stack([flat.transform(member) for member in members])
    assert (vectors.shape, vectors.dtype) == ((3, flat.size), np.float32)
    assert flat.shape == flat.observation_space.shape == (stack.size,)
    for member, vector in zip(members, vectors, strict=True):
        assert vector in flat.observation_space
        numbers = vector.tolist()
        for value, part in leaves(member, space):
            found = read_back(numbers, part)
            assert found == value if isinstance(value, str) else np.allclose(found, value, 1e-6)
        assert numbers == []
        kept = stack.transform(member)
        assert kept in stack.observation_space
        assert [n for value, _ in leaves(kept, space) for n in value.flat] == vector.tolist()
    assert (flat.transform(members) == vectors).all()
    nested_batch = concatenate(space, members, create_empty_array(space, 3))
    assert (flat.transform(nested_batch) == vectors).all()


@pytest.mark.parametrize("seed", range(20))
def test_any_nested_space_is_saved_whole(seed):
    space = random_space(seed, text=True)
    torch.save(space_to_data(space), "space.pt")
    assert space_from_data(torch.load("space.pt", weights_only=True)) == space


def test_tuples_and_dicts_in_any_order():
    pairs = get_preprocessor(spaces.Tuple([PAIR, PAIR]))
    assert pairs.transform(([1, 2], [3, 4])).tolist() == [1, 2, 3, 4]
    for keys in "ab", "ba":
        named = get_preprocessor(spaces.Dict([(key, PAIR) for key in keys]))
        assert named.transform({"b": [3, 4], "a": [1, 2]}).tolist() == [1, 2, 3, 4]
    assert named.transform({"b": torch.ones(5, 2), "a": torch.ones(5, 2)}).equal(torch.ones(5, 4))
    with pytest.raises(ValueError, match="lacks the key 'b'"):
        named.transform({"a": [1, 2]})


def test_stack_keeps_the_shape_of_images():
    image = spaces.Box(0, 255, (6, 8, 3), np.uint8)
    assert get_preprocessor(image, "STACK").shape == (6, 8, 3)
    both = get_preprocessor(spaces.Dict(image=image, n=spaces.Discrete(3)), "stack")
    assert (both.shape, both.size) == ({"image": (6, 8, 3), "n": (3,)}, 147)
    result = both.transform([{"image": np.full((6, 8, 3), 51, np.uint8), "n": 2}])
    assert result["n"].tolist() == [[0, 0, 1]]
    np.testing.assert_allclose(result["image"], np.full((1, 6, 8, 3), 0.2), rtol=1e-6)


@pytest.mark.parametrize("first", [False, True])
def test_symbols_become_channels(first):
    grid = np.zeros((3, 4, 2), np.uint8)
    grid[1, 2] = 2, 1
    grid = grid.transpose(2, 0, 1) if first else grid
    result = get_preprocessor(spaces.Box(0, 255, grid.shape, np.uint8), "stack", image_symbols=3)
    assert result.transform(grid)[1, 1:3].tolist() == [[1, 0, 0, 1, 0, 0], [0, 0, 1, 0, 1, 0]]
    with pytest.raises(Exception, match=r"value 3, but network\.image_symbols is 3"):
        result.transform(grid + 1)


def test_words_are_padded_and_an_overlong_text_is_reported_once():
    words = get_preprocessor(spaces.Text(50), vocabulary=Vocabulary(["go", "left"]), max_tokens=3)
    assert words.transform(["Go left", ""]).tolist() == [[3, 4, 0], [0, 0, 0]]
    with pytest.warns(PPOWarning, match="only the first 3 are read") as caught:
        words.transform(["go go go go", "left go go go"])
    assert len(caught) == 1


def test_a_value_outside_a_multidiscrete_space_is_refused():
    with pytest.raises(ValueError, match="3 is outside"):
        get_preprocessor(spaces.MultiDiscrete([4, 3])).transform([3, 3])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Sequence(PAIR), "Sequence observations are not supported. Pad it"),
        (spaces.Dict(a=spaces.Tuple([spaces.Graph(PAIR, None)])), r"Graph .* \(at 'a.0'\)"),
        (spaces.OneOf([PAIR, PAIR]), "OneOf observations .* Use a Dict"),
        (spaces.Space(), "Space observations .* Convert it"),
        (spaces.Dict(), "is empty"),
        (spaces.Dict({"a.b": PAIR, "a": spaces.Dict(b=PAIR)}), "two parts .* named 'a.b'"),
        (spaces.Discrete(2**40), "too many values"),
    ],
)
def test_an_unsupported_space_is_refused_by_name(space, message):
    with pytest.raises(ConfigError, match=message):
        get_preprocessor(space)
