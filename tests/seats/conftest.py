import pytest

pytest.importorskip("pettingzoo")
