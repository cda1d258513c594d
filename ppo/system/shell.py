"""Writing a path into a command that the user can paste."""

import re
import shlex
import sys
from pathlib import PurePath


def shell_word(path: PurePath) -> str:
    """Quote a path for this system's shell, if it needs that."""
    text = str(path)
    if sys.platform != "win32":
        return shlex.quote(text)
    # cmd.exe knows only double quotes, which no Windows path can hold.
    return text if re.fullmatch(r"[\w.:\\/-]+", text) else f'"{text}"'
