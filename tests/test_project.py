import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from ppo.config.loading import shipped_configs
from tests.harness import ROOT, python


def test_the_wheel_is_whole_and_trains_outside_the_checkout():
    for name in "ppo", "configs":
        shutil.copytree(ROOT / name, Path("source", name))
    for name in "setup.cfg", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, "source")
    built = python("-m", "build", "--wheel", "--no-isolation", "-o", ".", "source")
    assert built.returncode == 0, built.stderr
    (wheel,) = Path().glob("ppo_trainer-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
        names = set(archive.namelist())
    assert {path.relative_to(ROOT).as_posix() for path in (ROOT / "ppo").rglob("*.py")} <= names
    assert {f"ppo/configs/{name}.yaml" for name in shipped_configs()} <= names

    short = ["ppo.total_steps=100", "eval.every=0", "eval.test_episodes=1"]
    done = subprocess.run(
        [sys.executable, "-m", "ppo", "train", "pendulum_annealed", *short],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": "site"},
    )
    assert done.returncode == 0, done.stderr
    assert "site/ppo/configs/pendulum_annealed.yaml" in done.stdout
