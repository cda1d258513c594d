"""The folder of one run, and the lock that gives it a single writer."""

import itertools
import json
import math
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ppo.config.keys import Config
from ppo.config.loading import config_text
from ppo.errors import ConfigError, warn
from ppo.records.atomic import write_atomically

_LOCK = ".lock"
_JOB = ".job"  # names the torchrun job that made the folder
_LEFTOVERS = {_LOCK, _JOB, f".{_JOB}.tmp", ".config.yaml.tmp"}  # of a run killed as it began


class RunFolder:
    """Holds the lock on a run's folder until `release`, or until the process ends in any way."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / _LOCK, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            message = (
                f"{path} is in use by another trainer. Stop that one first; in Python, call its "
                "agent's close()"
            )
            raise ConfigError(message) from None
        except NotImplementedError:
            warn(f"The file system of {path} has no locks, so nothing keeps a second trainer out.")
        except OSError as error:
            raise ConfigError(f"cannot write to {path}: {error.strerror}") from None

    @classmethod
    def create(cls, config: Config) -> Self:
        """Make a new folder with its config.yaml. An existing run is never written to."""
        folder = cls(make_folder(config))
        try:
            check_folder_is_free(config)  # another trainer may have come and gone since
            if config.origin.job is not None:
                write_atomically(folder.path / _JOB, config.origin.job.encode())
            folder.write_config(config)
        except BaseException:
            folder.release()
            raise
        return folder

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / "config.yaml", config_text(config).encode())

    def release(self) -> None:
        self._lock.release(force=True)

    def discard(self) -> None:
        """Undo `create` for a run that never began. Anyone else's files keep it alive."""
        with suppress(OSError):
            (self.path / "config.yaml").unlink()
            for name in _LEFTOVERS:
                (self.path / name).unlink(missing_ok=True)
            self.path.rmdir()


def folder_of_job(config: Config) -> Path | None:
    """Find the run that an earlier attempt of this torchrun job began."""
    folders = (
        Path("runs").glob("*") if config.run.dir is None else [Path(config.run.dir).expanduser()]
    )
    for folder in folders:
        with suppress(OSError):
            if (folder / _JOB).read_text() == config.origin.job and (
                folder / "config.yaml"
            ).exists():
                return folder
    return None


def check_folder_is_free(config: Config) -> None:
    """Refuse a `run.dir` for a new run that already holds something."""
    if config.run.dir is None or config.origin.resuming:
        return
    folder = Path(config.run.dir).expanduser()
    if folder.exists() and (not folder.is_dir() or {p.name for p in folder.iterdir()} - _LEFTOVERS):
        resuming = "continue it with --resume, " if (folder / "config.yaml").is_file() else ""
        raise ConfigError(
            f"{folder} already exists and is not an empty folder. A run is never overwritten: "
            f"{resuming}choose another folder, or set run.dir to "
            "null for a new one under runs/",
            "run.dir",
        )


def make_folder(config: Config) -> Path:
    """Create an empty folder: `run.dir`, or a new one under runs/."""
    check_folder_is_free(config)
    try:
        return _make_folder(config)
    except OSError as error:
        raise ConfigError(f"cannot create {error.filename}: {error.strerror}", "run.dir") from None


def _make_folder(config: Config) -> Path:
    if config.run.dir is not None:
        folder = Path(config.run.dir).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    env_name = re.sub(r"[^\w.-]+", "-", (config.env.id or "").rpartition(":")[2]).strip("-.")
    name = f"{env_name or 'run'}-{datetime.now():%Y%m%d-%H%M%S}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def read_facts(run: Path) -> dict[str, Any]:
    """Read a run's run.json, or return an empty dict if it is missing or damaged."""
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads((run / "run.json").read_bytes()))
    return {}


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, (json.dumps(_finite_json(data), indent=2) + "\n").encode())


def _finite_json(value: Any) -> Any:
    """Return the data with NaN and infinity as text, since JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: _finite_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
