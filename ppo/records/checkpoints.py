"""Checkpoint files: tensors and plain data only. docs/reliability.md describes the format."""

import errno
import io
import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from ppo.errors import ConfigError, PPOError, warn
from ppo.records.atomic import write_atomically
from ppo.records.migrations import FORMAT_VERSION, migrate

NAMES = ("last", "best")
SHARED_POLICY = "policy.pt"  # the checkpoint in a folder from `ppo share`


class DamagedCheckpointError(ConfigError):
    """A file is not a whole checkpoint."""


def checkpoint_path(run: Path, name: str) -> Path:
    return run / "checkpoints" / f"{name}.pt"


def is_shared_folder(folder: Path) -> bool:
    """Whether `ppo share` has written a folder, which holds a policy but is no run."""
    return (folder / SHARED_POLICY).is_file() and not (folder / "checkpoints").exists()


def write_checkpoint(run: Path, name: str, data: dict[str, Any]) -> None:
    previous = checkpoint_path(run, "previous") if name == "last" else None
    write_checkpoint_file(checkpoint_path(run, name), data, previous)


def write_checkpoint_file(path: Path, data: dict[str, Any], keep_as: Path | None = None) -> None:
    write_tensors(path, {"format_version": FORMAT_VERSION, **data}, keep_as)


def write_tensors(path: Path, data: dict[str, Any], keep_as: Path | None = None) -> None:
    content = io.BytesIO()
    torch.save(_storable(data, path.stem), content)
    # Not getbuffer: Python 3.12.1 crashes when it collects such a view with an error's traceback.
    write_atomically(path, content.getvalue(), keep_as)


def _storable(value: Any, where: str) -> Any:
    """Return `value` with its tensors on the CPU, and refuse now what a safe load would refuse."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)  # a copy, or a view would bring its whole base
    if isinstance(value, dict):
        return {_storable(k, where): _storable(item, f"{where}.{k}") for k, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_storable(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, float):  # np.float64, as a learning rate may be
        return float(value)
    raise PPOError(
        f"{where} is a {type(value).__name__}, but a checkpoint holds only tensors and plain data."
    )


def load_checkpoint(run: str | os.PathLike[str], name: str) -> tuple[Path, dict[str, Any]]:
    """Read a checkpoint of a run folder, or a file. A damaged `last` gives the one before it."""
    if name not in NAMES:
        raise ConfigError(f"the checkpoint is last or best, not {name!r}")
    folder = Path(run).expanduser()
    if folder.is_file():
        return folder, read_checkpoint(folder)
    if is_shared_folder(folder):
        return folder / SHARED_POLICY, read_checkpoint(folder / SHARED_POLICY)
    if not folder.is_dir():
        raise ConfigError(f"there is no run folder {folder}")
    path, previous = checkpoint_path(folder, name), checkpoint_path(folder, "previous")
    has_fallback = name == "last" and previous.is_file()
    if not path.is_file() and not has_fallback:
        inner = sorted(str(found.parent) for found in folder.glob("*/checkpoints"))
        hint = f" Runs inside it: {', '.join(inner[-5:])}" if inner else ""
        raise ConfigError(f"{folder} has no {name} checkpoint ({path}).{hint}")
    try:
        return path, read_checkpoint(path)
    except DamagedCheckpointError:
        if not has_fallback:
            raise
    try:
        data = read_checkpoint(previous)
    except DamagedCheckpointError:
        raise DamagedCheckpointError(f"{path} is damaged, and so is {previous.name}") from None
    state = "damaged" if path.exists() else "missing"
    warn(f"{path} is {state}. Using {previous.name}, from step {data['training']['steps']:,}.")
    return previous, data


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint file, and return it in the current format."""
    try:
        with zipfile.ZipFile(path) as archive:
            if "policy.pth" in archive.namelist():
                raise ConfigError(
                    f"{path} is a Stable-Baselines3 model. Make a run of it with ppo convert"
                )
            if (member := archive.testzip()) is not None:  # torch itself checks no checksum
                raise ValueError(f"{member} fails its checksum")
        data = torch.load(path, map_location="cpu", weights_only=True)
    except ConfigError:
        raise
    except Exception as error:  # a damaged archive surfaces as almost any exception
        if (cause := _fault_of_the_machine(error)) is not None:
            raise ConfigError(f"cannot read {path}: {cause}") from None
        raise DamagedCheckpointError(f"{path} is damaged, or is not a ppo checkpoint") from error
    if not isinstance(data, dict) or not isinstance(data.get("format_version"), int):
        raise DamagedCheckpointError(f"{path} is not a ppo checkpoint")
    if data["format_version"] > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has checkpoint format {data['format_version']}, but this ppo reads formats "
            f"up to {FORMAT_VERSION}. Upgrade ppo"
        )
    return migrate(data)


def _fault_of_the_machine(error: Exception) -> str | None:
    """Name a failure that says nothing against the file, which must then not be set aside."""
    if isinstance(error, MemoryError) or "allocate memory" in str(error):  # torch's is no such type
        return "there is not enough memory"
    # A damaged offset makes a seek fail with EINVAL.
    if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
        return error.strerror
    return None
