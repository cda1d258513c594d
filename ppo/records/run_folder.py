"""The folder of one run."""

import itertools
import json
import math
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ppo.config.schema import Config
from ppo.config.yaml_files import dump_yaml
from ppo.errors import ConfigError
from ppo.records.atomic import write_atomically


def check_folder_is_free(config: Config) -> None:
    if config.run.dir is not None:
        folder = Path(config.run.dir).expanduser()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise _taken(folder)


def create_run_folder(config: Config) -> Path:
    """A new folder that holds config.yaml. An existing run is never written to."""
    check_folder_is_free(config)
    try:
        folder = _make_folder(config)
        # mkdir is atomic, so of two trainers that found the folder empty only one gets past this.
        (folder / "checkpoints").mkdir()
    except FileExistsError as error:
        raise _taken(Path(error.filename).parent) from None
    except OSError as error:
        raise ConfigError(f"cannot create {error.filename}: {error.strerror}", "run.dir") from None
    # Without run.dir, so that training on this file repeats the run in a new folder.
    text = dump_yaml(config.replace("run", dir=None).model_dump())
    write_atomically(folder / "config.yaml", text.encode())
    return folder


def discard_run_folder(folder: Path) -> None:
    """Undo `create_run_folder` for a run that never began. Anyone else's files keep it alive."""
    with suppress(OSError):
        (folder / "checkpoints").rmdir()
        (folder / "config.yaml").unlink()
        folder.rmdir()


def _taken(folder: Path) -> ConfigError:
    return ConfigError(
        f"{folder} already exists and is not an empty folder. A run is never overwritten: choose "
        "another folder, or set run.dir to null for a new one under runs/",
        "run.dir",
    )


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


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, (json.dumps(_strict(data), indent=2) + "\n").encode())


def _strict(value: Any) -> Any:
    """NaN and infinity as text, since JSON has no such numbers."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
