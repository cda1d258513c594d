"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppo.errors import ConfigError, WriteError

_REPLACE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0) if sys.platform == "win32" else ()  # seconds


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a WriteError that names the file."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"Could not write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes, keep_as: Path | None = None) -> None:
    """Replace a file in one step, and sync it to the disk. The old one is kept as `keep_as`."""
    temporary = path.with_name(f".{path.name}.tmp")
    with writing(path):
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                _sync_descriptor(file.fileno())
            if keep_as is not None and path.exists():
                _keep(path, keep_as)
            _replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    with suppress(OSError):  # not every system can sync a folder
        sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY)
    try:
        _sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system can
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _replace(source: Path, target: Path) -> None:
    """Rename a file over another. Windows refuses while that is open, so wait for its reader."""
    for pause in _REPLACE_PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def _keep(path: Path, name: Path) -> None:
    """Give a file a second name, by a hard link if possible, so that `path` never vanishes."""
    name.unlink(missing_ok=True)
    try:
        os.link(path, name)
    except OSError:
        path.replace(name)


def output_path(name: str | os.PathLike[str], *suffixes: str) -> Path:
    """Check that a file can be written under `name`, before the work that will fill it."""
    path = Path(name).expanduser()
    if suffixes and path.suffix.lower() not in suffixes:
        raise ConfigError(f"{path} should end in {' or '.join(suffixes)}")
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise ConfigError(f"cannot write {path}: {problem}")
    return path
