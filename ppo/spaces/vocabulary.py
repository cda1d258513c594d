"""Splitting text into tokens, and converting tokens to ids and back."""

import operator
import re
from collections.abc import Iterable, Iterator
from typing import Self

from ppo.errors import warn

_SPECIAL = r"<(?:pad|unk|mask)>|\[(?:pad|unk|mask)\]"
_SPECIAL_TOKEN = re.compile(_SPECIAL, re.IGNORECASE)
TOKEN_PATTERN = rf"(?i){_SPECIAL}|\w+|\S"
_TOKEN = re.compile(TOKEN_PATTERN)


def split_words(text: str) -> list[str]:
    """Split text into words, single punctuation marks and special tokens."""
    return _TOKEN.findall(text)


class Vocabulary:
    """A fixed list of tokens, each with its position as its id.

    `<pad>`, `<unk>` and `<mask>` have ids 0, 1 and 2, however they are spelt; `tokens` follow. Two
    vocabularies are equal if they give the same tokens the same ids.
    """

    PAD, UNK, MASK = range(3)

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        if isinstance(tokens, str):
            raise TypeError("Vocabulary takes a list of tokens. For sentences, use from_texts")
        self.tokens = tuple(dict.fromkeys(["<pad>", "<unk>", "<mask>", *map(_spelling, tokens)]))
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._warned_of: set[str] = set()

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        """Build a vocabulary of the words in `texts`, in lower case and sorted."""
        texts = [texts] if isinstance(texts, str) else texts
        return cls(sorted({word.lower() for text in texts for word in split_words(text)}))

    def encode(self, text: str | Iterable[str]) -> list[int]:
        """The ids of a sentence's words, or of a list of tokens."""
        return [self[token] for token in (split_words(text) if isinstance(text, str) else text)]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The tokens of `ids`, without padding."""
        indices = [operator.index(token_id) for token_id in ids]
        for index in indices:
            if not 0 <= index < len(self):
                raise ValueError(f"there is no id {index}; the last is {len(self) - 1}")
        return [self.tokens[index] for index in indices if index != self.PAD]

    def __getitem__(self, token: str) -> int:
        """The token's id; failing that, its lower case's; failing that, `<unk>` and one warning."""
        if (index := self._find(token)) is not None:
            return index
        if token.lower() not in self._warned_of:
            self._warned_of.add(token.lower())
            warn(f"The token {token!r} is not in the vocabulary, so it is read as <unk>.")
        return self.UNK

    def __contains__(self, token: object) -> bool:
        return isinstance(token, str) and self._find(token) is not None

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    def __add__(self, other: "Vocabulary") -> Self:
        """Merge two vocabularies. The tokens of the left one keep their ids."""
        if not isinstance(other, Vocabulary):
            return NotImplemented
        return type(self)([*self, *other])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.tokens == other.tokens

    def __hash__(self) -> int:
        return hash(self.tokens)

    def __repr__(self) -> str:
        return f"Vocabulary({list(self.tokens[self.MASK + 1 :])})"

    def _find(self, token: str) -> int | None:
        return self._ids.get(_spelling(token), self._ids.get(token.lower()))


def _spelling(token: str) -> str:
    """Spell a special token in the standard way, so that `[PAD]` becomes `<pad>`."""
    if not isinstance(token, str):
        raise TypeError(f"a token is text, not {token!r}")
    return f"<{token[1:-1].lower()}>" if _SPECIAL_TOKEN.fullmatch(token) else str(token)
