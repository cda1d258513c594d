"""Text files in the encodings that editors and spreadsheets save."""

import codecs
from pathlib import Path

from ppo.errors import ConfigError


def read_text(path: Path, key: str) -> str:
    """UTF-8, UTF-16 with its mark, or else the Windows code page that Excel writes."""
    try:
        raw = path.read_bytes()
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return raw.decode("utf-16")
        try:
            return raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            return raw.decode("cp1252")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}", key) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not text. Save it as UTF-8", key) from None
