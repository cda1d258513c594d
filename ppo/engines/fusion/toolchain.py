"""Compiling C with the system's compiler, and keeping the libraries in a private cache."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

# There is no -ffast-math. Only the sums that the source marks with `omp simd` may be reordered.
_FLAGS = ["-O2", "-fPIC", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-fwrapv"]
_FLAGS += ["-fno-strict-aliasing", "-pipe", "-w"]
# gcc vectorises little at -O2, and no loop in which it has turned selects into jumps.
_GCC_FLAGS = ["-ftree-vectorize", "-fvect-cost-model=dynamic", "-fno-thread-jumps"]
_GCC_FLAGS += ["-fno-tree-pre", "-fno-tree-sink", "--param=vect-epilogues-nomask=0"]


class CompilerError(RuntimeError):
    """The C compiler has failed."""


def find_compiler() -> tuple[str, ...] | None:
    """Return the command in $CC, or else of the usual compiler. None if it is not installed."""
    named = tuple(shlex.split(os.environ.get("CC", "")))
    commands = [named] if named else [("cc",), ("gcc",), ("clang",)]
    return next((command for command in commands if shutil.which(command[0])), None)


def load_library(source: str, *, threads: bool = False, contract: bool = False) -> ctypes.CDLL:
    """Return the library of a C source, from the cache or newly compiled.

    `threads` asks for OpenMP, without which the same work is done in turn. `contract` lets the
    compiler fuse a multiplication and an addition into one rounding.
    """
    compiler = find_compiler()
    assert compiler is not None, "the engine's obstacle says so"
    flags, identity = _examine(compiler)
    command = [*compiler, *flags, f"-ffp-contract={'fast' if contract else 'off'}", "-shared"]
    # gcc's OpenMP library is the one that torch has loaded on Linux, so the two share threads.
    # A second library beside torch's could abort the process.
    if threads and platform.system() == "Linux" and "__clang__" not in identity:
        command.append("-fopenmp")
    key = _digest("\0".join([source, identity, *command]).encode())
    cache = _cache_folder()
    if cache is not None:
        # A file's name ends in a digest of its bytes, since loading a damaged one would crash.
        for path in cache.glob(f"{key}-*.so"):
            with suppress(OSError):
                if path.name == _file_name(key, path):
                    return ctypes.CDLL(str(path))
        with suppress(OSError, CompilerError):  # it may be read-only, full, or mounted noexec
            return _compile(command, source, key, cache)
    return _compile(command, source, key, None)


def _compile(command: list[str], source: str, key: str, cache: Path | None) -> ctypes.CDLL:
    """Compile in a new folder, and move the result into the cache in one step, if there is one."""
    with tempfile.TemporaryDirectory(dir=cache, ignore_cleanup_errors=True) as folder:
        path = Path(folder, "library.so")
        _run([*command, "-x", "c", "-", "-o", str(path), "-lm"], source)
        if not path.exists():
            raise CompilerError(f"{command[0]} has written no library")
        path = path.replace((cache or path.parent) / _file_name(key, path))
        return ctypes.CDLL(str(path))


@functools.cache
def _examine(compiler: tuple[str, ...]) -> tuple[list[str], str]:
    """Return a compiler's flags for this CPU, and the macros that it then defines.

    Those name its version and every instruction set that it may use.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    flags = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    macros = _run([*compiler, *flags, "-dM", "-E", "-x", "c", "-"], "")
    flags += _FLAGS if "__clang__" in macros else _FLAGS + _GCC_FLAGS
    return flags, "\n".join(sorted(macros.splitlines()))


def _run(command: list[str], source: str) -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise CompilerError(f"{command[0]} has failed: {cause}")
    return done.stdout


def _cache_folder() -> Path | None:
    """Return the cache, or None if it cannot be made or another user could put code into it."""
    try:
        named = os.environ.get("PPO_CACHE_DIR")
        folder = Path(named) if named else _usual_cache() / "ppo"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the latter if there is no home folder
        return None
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return folder.resolve() if is_private else None


def _usual_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def _file_name(key: str, library: Path) -> str:
    return f"{key}-{_digest(library.read_bytes())}.so"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
