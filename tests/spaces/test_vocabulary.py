import pytest
import torch

from ppo import PPOWarning, Vocabulary


def test_special_tokens_come_first_however_they_are_spelt_and_duplicates_go():
    words = Vocabulary(["go", "[PAD]", "left", "go", "<UNK>", "[mask]"])
    assert list(words) == ["<pad>", "<unk>", "<mask>", "go", "left"]
    assert words.encode("Go [MASK] left") == words.encode(["go", "<mask>", "left"]) == [3, 2, 4]
    assert words.decode(torch.tensor([3, 2, 4, 0, 0])) == ["go", "<mask>", "left"]
    assert ("[Pad]" in words, "right" in words, len(words)) == (True, False, 5)


def test_merging_keeps_the_left_ids_and_equality_is_by_content():
    left, right = Vocabulary(["b", "a"]), Vocabulary(["c", "a"])
    assert left + right == Vocabulary(["b", "a", "c", "[PAD]"])
    assert (left != right, len(left), {left, Vocabulary(left)}) == (True, 5, {left})
    assert Vocabulary.from_texts(["Turn left, then", "turn"]).tokens[3:] == (
        ",",
        "left",
        "then",
        "turn",
    )


def test_one_warning_per_unknown_token():
    words = Vocabulary(["go"])
    with pytest.warns(PPOWarning) as caught:
        ids = words.encode("go north North west") + words.encode("west")
    assert ids == [3, 1, 1, 1, 1]
    assert [str(each.message).split()[2] for each in caught] == ["'north'", "'west'"]


def test_mistakes():
    with pytest.raises(TypeError, match="from_texts"):
        Vocabulary("go left")
    with pytest.raises(ValueError, match="no id -1"):
        Vocabulary().decode([-1])
