import errno
import os
import pathlib
from pathlib import Path

import pytest
import torch

from ppo import PPO, ConfigError, PPOError, PPOWarning, load_policy
from ppo.__main__ import main
from tests.crashes import BASE, crashed, differences
from tests.harness import TINY, checkpoint, read_json, same_weights, trained

LAST = Path("run/checkpoints/last.pt")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return trained(BASE, f"run.dir={tmp_path_factory.mktemp('unbroken')}").run_dir


def flip_a_weight(content):
    weights = checkpoint("run")["policy"]["network.value_head.weight"].numpy().tobytes()
    return content.replace(weights, bytes([weights[0] ^ 1]) + weights[1:])


@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: b"", flip_a_weight])
def test_a_damaged_last_falls_back_to_the_one_before(damage, unbroken):
    crashed(at=160)
    LAST.write_bytes(damage(LAST.read_bytes()))
    with pytest.warns(PPOWarning, match=r"last\.pt is damaged\. Using previous\.pt, from step 64"):
        policy, agent = load_policy("run"), PPO.resume("run")
    assert same_weights(policy.state_dict(), checkpoint("run", "previous")["policy"])
    agent.train()
    assert differences(Path("run"), unbroken) == []


def test_two_damaged_files_or_a_newer_format_are_refused():
    crashed()
    torch.save(checkpoint("run") | {"format_version": 7}, LAST)
    with pytest.raises(ConfigError, match="format 7, but this ppo reads formats up to 6"):
        PPO.resume("run")
    for path in LAST, LAST.with_stem("previous"):
        path.write_text("?")
    with pytest.raises(ConfigError, match=r"damaged, and so is previous\.pt"):
        PPO.resume("run")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MemoryError(), "not enough memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "not enough memory"),
        (OSError(errno.EIO, os.strerror(errno.EIO)), "Input/output error"),
    ],
)
def test_a_failure_of_the_machine_is_not_taken_for_damage(error, cause, monkeypatch):
    crashed()

    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(torch, "load", fail)
    with pytest.raises(ConfigError, match=rf"cannot read .*last\.pt: .*{cause}"):
        PPO.resume("run")
    assert LAST.exists()


class Trap:
    def __reduce__(self):
        return pathlib.Path.touch, (Path("sprung"),)


def test_loading_runs_no_code_from_the_file():
    torch.save({"format_version": 2, "config": Trap()}, "trap.pt")
    with pytest.raises(ConfigError, match="is damaged, or is not a ppo checkpoint"):
        load_policy("trap.pt")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("calls", range(12, 32, 2))
def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_exactly_later(
    calls, unbroken, monkeypatch, capsys
):
    left, real = [calls], os.fsync

    def fill_up(descriptor):
        left[0] -= 1
        if left[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        assert main(["train", *TINY, *BASE.split(), "run.dir=run"]) == 1
    err = capsys.readouterr().err
    assert "No space left on device" in err
    assert "last good checkpoint" in err
    assert list(Path("run").rglob("*.tmp")) == []
    PPO.resume("run").train()
    assert differences(Path("run"), unbroken) == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_disk_that_fills_between_checkpoints():
    class Agent(PPO):
        def on_iteration_start(self):
            if self.iteration == 2:
                (self.run_dir / "results.csv").unlink()
                (self.run_dir / "results.csv").symlink_to("/dev/full")

    with pytest.raises(PPOError, match=r"Could not write run/results\.csv: No space left"):
        trained("run.dir=run env.kwargs.max_episode_steps=5", cls=Agent)
    assert (read_json("run")["status"], checkpoint("run")["training"]["steps"]) == ("failed", 0)


def test_a_torn_row_and_a_torn_event_are_dropped(unbroken):
    crashed()
    for path in Path("run/results.csv"), *Path("run").glob("events.*"):
        path.write_bytes(path.read_bytes() + b"128,1")
    PPO.resume("run").train()
    assert differences(Path("run"), unbroken) == []
