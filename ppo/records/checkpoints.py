"""Checkpoint files: tensors and plain data only. docs/reliability.md describes the format."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from ppo.errors import ConfigError, PPOError, warn
from ppo.records.atomic import write_atomically

FORMAT_VERSION = 2
NAMES = ("last", "best")


class DamagedCheckpointError(ConfigError):
    pass


def checkpoint_path(run: Path, name: str) -> Path:
    return run / "checkpoints" / f"{name}.pt"


def write_checkpoint(run: Path, name: str, data: dict[str, Any]) -> None:
    previous = checkpoint_path(run, "previous") if name == "last" else None
    write_tensors(checkpoint_path(run, name), {"format_version": FORMAT_VERSION, **data}, previous)


def write_tensors(path: Path, data: dict[str, Any], keep_as: Path | None = None) -> None:
    content = io.BytesIO()
    torch.save(portable(data, path.stem), content)
    # Not getbuffer: Python 3.12.1 crashes when it collects such a view with an error's traceback.
    write_atomically(path, content.getvalue(), keep_as)


def portable(value: Any, where: str) -> Any:
    """`value` with its tensors on the CPU. What a safe load would refuse is refused now."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)  # a copy, or a view would bring its whole base
    if isinstance(value, dict):
        return {portable(k, where): portable(item, f"{where}.{k}") for k, item in value.items()}
    if isinstance(value, list | tuple):
        items = [portable(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, float):  # np.float64, as a learning rate may be
        return float(value)
    raise PPOError(
        f"{where} is a {type(value).__name__}, but a checkpoint holds only tensors and plain data."
    )


def load_checkpoint(run: str | os.PathLike[str], name: str) -> tuple[Path, dict[str, Any]]:
    """From a run folder or a file. For a damaged or missing `last`, the one before it."""
    if name not in NAMES:
        raise ConfigError(f"the checkpoint is last or best, not {name!r}")
    folder = Path(run).expanduser()
    if folder.is_file():
        return folder, read_checkpoint(folder)
    if not folder.is_dir():
        raise ConfigError(f"there is no run folder {folder}")
    path, previous = checkpoint_path(folder, name), checkpoint_path(folder, "previous")
    has_fallback = name == "last" and previous.is_file()
    if not path.is_file() and not has_fallback:
        inner = sorted(str(each.parent) for each in folder.glob("*/checkpoints"))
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
    """In the current format, whichever it was written in."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (member := archive.testzip()) is not None:  # torch itself checks no checksum
                raise ValueError(f"{member} fails its checksum")
        data = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # a damaged archive surfaces as almost any exception
        raise DamagedCheckpointError(f"{path} is damaged, or is not a ppo checkpoint") from error
    if not isinstance(data, dict) or not isinstance(data.get("format_version"), int):
        raise DamagedCheckpointError(f"{path} is not a ppo checkpoint")
    if data["format_version"] > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has checkpoint format {data['format_version']}, but this ppo reads formats "
            f"up to {FORMAT_VERSION}. Upgrade ppo"
        )
    if "config" in data:  # a run from before this key must not take up its default
        data["config"]["ppo"].setdefault("recompute_advantages", False)
    return _from_format_1(data) if data["format_version"] == 1 else data


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Its policies use no masks and no embeddings, and it holds no random or env state."""
    data["config"]["env"].setdefault("action_mask", "none")
    values = data["observation_space"].get("n", 1)
    data["config"]["network"].setdefault("one_hot_limit", max(values, 1024))
    data["training"]["inexact"] = "a checkpoint of format 1 holds no random or env state"
    return data
