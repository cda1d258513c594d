"""Check and time the CUDA paths within eight minutes: make gpu-check PYTHON=...

It runs from the checkout, installs nothing and uses no network. The exit status is 0 if every
part that could run passed, 1 if one failed or ran out of time, and 2 if a required package is
missing.
"""

# This module imports only the standard library, so that it can name the packages that are missing.
import argparse
import configparser
import importlib.metadata
import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GRACE_SECONDS = 3  # for a stopped part to print what it has found; and again for it to die

_PROBE = """
import sys, torch
if sys.argv[1] != "cpu" and not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} finds no GPU. To rehearse: ARGS='--device cpu'")
name = "the CPU" if sys.argv[1] == "cpu" else torch.cuda.get_device_name()
print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, {name}")
"""


@dataclass(frozen=True)
class Part:
    """One step of the check, which runs in a Python process of its own."""

    name: str
    seconds: float  # its budget, to which is added whatever the earlier parts left over
    arguments: list[str]  # for Python
    needs: dict[str, str] = field(default_factory=dict)  # optional packages, with their modules
    essential: bool = False  # if it does not pass, the later parts are skipped


def missing_requirements() -> list[str]:
    """List the requirements in setup.cfg that this Python does not have."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    missing = []
    for requirement in setup["options"]["install_requires"].strip().splitlines():
        try:
            importlib.metadata.distribution(re.split(r"[^\w.-]", requirement)[0])
        except importlib.metadata.PackageNotFoundError:
            missing.append(requirement)
    return missing


def plan(device: str, scratch: Path) -> list[Part]:
    """List the parts. The tests come last, so that they get the time that the others leave."""
    rehearsal = device == "cpu"
    train = ["-m", "ppo.train", "cartpole", "ppo.total_steps=2e4", "eval.test_episodes=10"]
    train += [f"run.device={device}", f"run.engine={'eager' if rehearsal else 'graph'}"]
    tests = ["-m", "pytest", "-v", "-p", "no:cacheprovider", "tests/cuda"]
    tests += ["-m", "not soak and not emulated"]  # a rehearsal runs the others on an emulated GPU
    if importlib.util.find_spec("xdist"):
        tests += ["-p", "xdist.plugin", "-n", "auto", "--maxprocesses", "4"]
    else:
        print("pytest-xdist is missing, so the tests will run one at a time.")
    pixels = ["-m", "benchmarks.speed", "pixels", "--device", device, "--rounds", "3", "--brief"]
    pixels += ["--goal", "3"]
    races = ["-m", "benchmarks.gpu", "--device", device]
    peer = {
        "stable-baselines3": "stable_baselines3",
        "ale-py": "ale_py",
        "opencv-python-headless": "cv2",
    }
    return [
        Part("device", 20, ["-c", _PROBE, device], essential=True),
        Part("training", 30, [*train, f"run.dir={scratch / 'run'}"]),
        Part("engine speed", 60, [*races, "engines"]),
        Part("against rsl_rl", 50, [*races, "rsl_rl"], {"rsl-rl-lib": "rsl_rl"}),
        Part("pixels against SB3", 90, pixels, peer),
        Part("tests", 180, tests, {"pytest": "pytest"}),
    ]


def _stop_group(process: subprocess.Popen[bytes]) -> None:
    """Interrupt a part and all that it started, and then kill what is left."""
    for number in signal.SIGINT, signal.SIGKILL:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(GRACE_SECONDS)


def run_part(part: Part, seconds: float) -> str:
    """Run a part for at most `seconds`, and say how it ended."""
    missing = [name for name, module in part.needs.items() if not importlib.util.find_spec(module)]
    if missing:
        return f"skipped: needs {', '.join(missing)}"
    print(f"\n== {part.name}, in at most {seconds:.0f} s", flush=True)
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # A machine's own pytest plugins would cost time, and might change what the tests do.
    variables = {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-u", *part.arguments],
        cwd=ROOT,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"OUT OF TIME: stopped after {seconds:.0f} s"
    finally:
        _stop_group(process)
    if status != 0:
        return f"FAILED with exit status {status}"
    return f"passed in {time.monotonic() - began:.0f} s"


def run_parts(parts: Sequence[Part]) -> int:
    """Run the parts in turn, print how each ended, and return the exit status."""
    outcomes, blocker, spare = {}, None, 0.0
    for part in parts:
        began, seconds = time.monotonic(), part.seconds + spare
        outcomes[part.name] = f"skipped: needs {blocker}" if blocker else run_part(part, seconds)
        spare = max(0, seconds - (time.monotonic() - began))
        if part.essential and not outcomes[part.name].startswith("passed"):
            blocker = f"the {part.name} part to pass"
    print()
    for name, outcome in outcomes.items():
        print(f"{name:<20}{outcome}")
    return 0 if all(text.startswith(("passed", "skipped")) for text in outcomes.values()) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the check"
    )
    device = parser.parse_args().device
    if missing := missing_requirements():
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        print(f"error: ppo needs {', '.join(missing)}. Install with: {command}", file=sys.stderr)
        return 2
    # A part has a session of its own, so a signal to this process would not reach it.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as scratch:
        status = run_parts(plan(device, Path(scratch)))
    if device == "cpu":
        print("This was a rehearsal on the CPU. It says nothing about CUDA.")
    return status


if __name__ == "__main__":
    sys.exit(main())
