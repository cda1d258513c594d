"""The cache of compiled libraries."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ppo.engines.fusion import compiler, toolchain
from ppo.engines.fusion.toolchain import CompilerError, load_library
from tests.engines.fusion.compiling import compiled, needs_compiler

pytestmark = needs_compiler
SOURCE = "int answer(void) { return 42; }"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PPO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_library_is_compiled_once_for_each_source_and_cpu_into_a_private_folder(
    cache, monkeypatch
):
    with ThreadPoolExecutor(4) as runs:
        assert list(runs.map(lambda _: load_library(SOURCE).answer(), range(4))) == [42] * 4
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert load_library(SOURCE.replace("42", "7")).answer() == 7
    flags, identity = toolchain._examine(toolchain.find_compiler())
    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "_examine", lambda compiler: (flags, f"{identity} other CPU"))
        load_library(SOURCE)
    assert len({path.name.split("-")[0] for path in cache.iterdir()}) == 3
    monkeypatch.delattr(toolchain, "_compile")
    assert load_library(SOURCE).answer() == 42


def test_a_damaged_library_is_not_loaded(cache):
    load_library(SOURCE)
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    path.unlink()  # this process has it mapped
    path.write_bytes(whole[: len(whole) // 4])
    assert load_library(SOURCE).answer() == 42
    assert path.read_bytes() == whole


def test_a_cache_that_is_unusable_or_open_to_others_is_left_alone(cache, monkeypatch):
    cache.mkdir()
    cache.chmod(0o777)
    assert load_library(SOURCE).answer() == 42
    assert not os.listdir(cache)
    (cache / "file").touch()
    monkeypatch.setenv("PPO_CACHE_DIR", str(cache / "file" / "below"))
    assert load_library(SOURCE).answer() == 42


def test_a_failure_gives_the_compilers_words(cache):
    with pytest.raises(CompilerError, match=r"has failed: .*error.*nonsense"):
        load_library("int f(void) { return nonsense; }")


def test_no_text_of_a_user_reaches_the_source(monkeypatch):
    class Wordy(float):
        __repr__ = __str__ = __format__ = lambda *_: "secret"

    sources = []

    def keep(source, **options):
        sources.append(source)
        return load_library(source, **options)

    def secret_step():
        return [secret * Wordy(0.25)]

    monkeypatch.setattr(compiler, "load_library", keep)
    secret = torch.tensor([4.0])
    assert compiled(secret_step)[0]()[0].item() == 1
    assert "0.25" in "".join(sources)
    assert "secret" not in "".join(sources)
