import pytest

from tests.envs.simulators.stand_ins import IsaacEnv


@pytest.fixture(autouse=True)
def _no_simulation_context(monkeypatch):
    monkeypatch.setattr(IsaacEnv, "is_open", False)
