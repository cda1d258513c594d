import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu_check
from benchmarks.gpu_check import GRACE_SECONDS, Part, plan, run_parts
from tests.harness import ROOT, python
from tests.processes import is_running, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PASS, FAIL = ["-c", "import ppo"], ["-c", "raise SystemExit(3)"]


def summary(capfd):
    """The outcome of each part, from the table at the end."""
    table = capfd.readouterr().out.rpartition("\n\n")[2].strip()
    return [line[20:] for line in table.splitlines() if len(line) > 20]


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_the_budgets_fit_into_eight_minutes_and_the_test_files_exist(device):
    parts = plan(device, Path())
    assert sum(part.seconds + 2 * GRACE_SECONDS for part in parts) <= 8 * 60 - 10
    files = [word for word in parts[-1].arguments if word.startswith("tests/")]
    assert {(ROOT / name).is_dir() for name in files} == {True}


def test_a_missing_optional_package_skips_its_part_by_name(capfd):
    needs = {"absent-package": "absent_module", "numpy": "numpy"}
    assert run_parts([Part("first", 60, FAIL, needs), Part("second", 60, PASS)]) == 0
    skipped, passed = summary(capfd)
    assert skipped == "skipped: needs absent-package"
    assert passed.startswith("passed")


def test_without_optional_packages_the_plan_still_trains(monkeypatch, capfd):
    for module in "pytest", "xdist", "stable_baselines3", "ale_py", "cv2", "mujoco", "rsl_rl":
        monkeypatch.setitem(sys.modules, module, None)
    parts = plan("cuda", Path())
    assert "pytest-xdist is missing" in capfd.readouterr().out
    assert "-n" not in parts[-1].arguments
    assert [part.name for part in parts if not part.needs] == ["device", "training", "engine speed"]
    assert run_parts([part for part in parts if part.needs]) == 0
    assert summary(capfd) == [
        "skipped: needs rsl-rl-lib",
        "skipped: needs stable-baselines3, ale-py, opencv-python-headless",
        "skipped: needs pytest",
    ]


def test_a_failure_stops_the_later_parts_only_if_its_part_is_essential(capfd):
    parts = [Part("a", 60, FAIL), Part("b", 60, FAIL, essential=True), Part("c", 60, PASS)]
    assert run_parts(parts) == 1
    failed = "FAILED with exit status 3"
    assert summary(capfd) == [failed, failed, "skipped: needs the b part to pass"]


def test_a_part_that_overruns_is_reported_and_the_next_one_runs(capfd, monkeypatch):
    monkeypatch.setattr(gpu_check, "GRACE_SECONDS", 0.1)
    endless = ["-c", "import signal; signal.signal(2, signal.SIG_IGN); signal.pause()"]
    assert run_parts([Part("endless", 0.2, endless), Part("next", 60, PASS)]) == 1
    overrun, passed = summary(capfd)
    assert overrun.startswith("OUT OF TIME")
    assert passed.startswith("passed")


def test_a_part_leaves_no_process_behind(tmp_path):
    script = f"""
import os, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
if not (child := os.fork()):
    signal.pause()
print(child, file=open({str(tmp_path / "child")!r}, "w"), flush=True)
"""
    assert run_parts([Part("forks", 60, ["-c", script])]) == 0
    wait_for(lambda: not is_running(int(Path("child").read_text())))


def test_a_missing_requirement_is_named_with_its_install_command():
    done = python("-S", "-m", "benchmarks.gpu_check")  # -S hides every installed package
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"{sys.executable} -m pip install 'torch>=" in line
    assert "'ruamel.yaml>=" in line


def test_make_uses_the_python_that_it_is_given_and_installs_nothing():
    command = ["make", "--dry-run", "--always-make", "gpu-check", "PYTHON=/any/python"]
    done = subprocess.run(
        command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True
    )
    assert done.stdout.split() == ["/any/python", "-m", "benchmarks.gpu_check"]
