"""Checkpoint files: tensors and plain data only. docs/runs.md describes the format."""

import io
import os
from pathlib import Path
from typing import Any

import torch

from ppo.errors import ConfigError, PPOError
from ppo.records.atomic import write_atomically

FORMAT_VERSION = 1
NAMES = ("last", "best")


def checkpoint_path(run: Path, name: str) -> Path:
    return run / "checkpoints" / f"{name}.pt"


def write_checkpoint(path: Path, data: dict[str, Any]) -> None:
    write_tensors(path, {"format_version": FORMAT_VERSION, **data})


def write_tensors(path: Path, data: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save(_portable(data, path.stem), content)
    write_atomically(path, content.getbuffer())


def _portable(value: Any, where: str) -> Any:
    """`value` with its tensors on the CPU. What a safe load would refuse is refused now."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)  # a copy, or a view would bring its whole base
    if isinstance(value, dict):
        return {key: _portable(item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_portable(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, float):  # np.float64, as a learning rate may be
        return float(value)
    raise PPOError(
        f"{where} is a {type(value).__name__}, but a checkpoint holds only tensors and plain data."
    )


def find_checkpoint(run: str | os.PathLike[str], name: str) -> Path:
    if name not in NAMES:
        raise ConfigError(f"the checkpoint is last or best, not {name!r}")
    folder = Path(run).expanduser()
    if folder.is_file():
        return folder
    if not folder.is_dir():
        raise ConfigError(f"there is no run folder {folder}")
    if not (path := checkpoint_path(folder, name)).is_file():
        inner = sorted(str(each.parent) for each in folder.glob("*/checkpoints"))
        hint = f" Runs inside it: {', '.join(inner[-5:])}" if inner else ""
        raise ConfigError(f"{folder} has no {name} checkpoint ({path}).{hint}")
    return path


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        data = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive surfaces as almost any exception
        raise ConfigError(f"{path} is damaged, or is not a ppo checkpoint") from error
    if not isinstance(data, dict) or not isinstance(data.get("format_version"), int):
        raise ConfigError(f"{path} is not a ppo checkpoint")
    if data["format_version"] > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has checkpoint format {data['format_version']}, but this ppo reads formats "
            f"up to {FORMAT_VERSION}. Upgrade ppo"
        )
    return data
