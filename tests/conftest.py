import gc
import multiprocessing
import os
import signal
import sys

import pytest
import torch

from ppo.session import session
from ppo.system import waiting
from tests.emulated_gpu import emulating
from tests.processes import warm_context

gc.set_threshold(50_000, 20, 20)  # with torch loaded, a full collection takes as long as a test
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # it is off in background jobs
os.environ["CI"] = "true"  # torch is stricter with it, and the tests should be alike everywhere


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Native code is cached for this test run alone, and shared by its workers."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["PPO_CACHE_DIR"] = str(shared / "native")


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    """Every test works in an empty folder, and leaves the import path as it found it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
    # A busy machine must not change what a run logs or prints.
    monkeypatch.setattr(session, "STARTING_PATIENCE", 300.0)
    monkeypatch.setattr(waiting, "FIRST_NOTICE", 300.0)
    torch.manual_seed(0)


@pytest.fixture
def warm_processes(monkeypatch):
    """Seeds, trials and env workers start with their imports done, which saves seconds each.

    The tests in envs/workers, and one of sweeps, wait for new processes.
    """
    if sys.platform == "linux":
        warm = warm_context()
        monkeypatch.setattr(multiprocessing, "get_context", lambda method: warm)


@pytest.fixture
def gpu():
    """An emulated GPU, also on a machine that has a real one."""
    with emulating() as machine:
        yield machine


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames:
        item.add_marker("emulated")
