"""Replacing a file so that a reader sees the old one or the new one, never a part."""

import os
from pathlib import Path

from ppo.errors import PPOError


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise PPOError(f"Could not write {path}: {error.strerror}. It is unchanged.") from error
    finally:
        temporary.unlink(missing_ok=True)
