from typing import TYPE_CHECKING

import pytest

from ppo import ConfigError
from ppo.envs.making.arguments import typed_arguments

if TYPE_CHECKING:
    from pathlib import Path


class Base:
    def __init__(self, windy=True, size: int = 1, name: int = 0):
        pass


class World(Base):
    def __init__(self, gravity: "float | None", map_file: "Path", name: str = "", **others):
        pass


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("windy", "off", False),
        ("size", "2^10", 1024),
        ("size", "auto", "auto"),
        ("gravity", "9.8", 9.8),  # although the annotation beside it cannot be resolved
        ("map_file", "7", "7"),
        ("name", "7", "7"),
        ("unknown", "off", "off"),
    ],
)
def test_text_takes_the_type_that_the_constructor_declares(name, text, value):
    assert typed_arguments({name: text}, [World], "env.kwargs") == {name: value}


def test_a_misspelt_number_names_its_key():
    with pytest.raises(ConfigError, match=r"env\.kwargs\.gravity: .*decimals with a point"):
        typed_arguments({"gravity": "9,8"}, [World], "env.kwargs")
