"""Reading the embeddings of `env.tasks`. A file is mapped, so only the rows in use are read."""

import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ppo.errors import ConfigError

WHOLE = "X"  # the name of an array that holds every row
_KEY = "env.tasks.embeddings"


class MappedRows(NDArrayOperatorsMixin):
    """Chosen rows of mapped arrays, as one read-only float32 matrix that is read on demand."""

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, blocks: Sequence[NDArray[Any]], places: NDArray[np.int64]) -> None:
        """Select rows of `blocks`. `places` is [row, 2]: which block, and which of its rows."""
        self._blocks, self._places = blocks, places
        self.shape = (len(places), blocks[0].shape[1])

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        places = self._places[rows]
        result = np.empty((*places.shape[:-1], self.shape[1]), np.float32)
        for block in np.unique(places[..., 0]):
            in_block = places[..., 0] == block
            result[in_block] = self._blocks[block][places[..., 1][in_block]]
        return result[(..., *columns)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        whole = [value[:] if isinstance(value, MappedRows) else value for value in inputs]
        return getattr(ufunc, method)(*whole, **options)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # Gymnasium deep-copies an env's arguments, which would read the whole file


def read_embeddings(path: Path, width: int | None) -> dict[str, NDArray[Any]]:
    """Read the file's matrices by name: one named WHOLE, or one for each target.

    The first bytes decide the format, not the suffix: read as raw floats, a .npy file under another
    name would have its header taken for numbers.
    """
    try:
        with path.open("rb") as file:
            start = file.read(len(npy.MAGIC_PREFIX))
        if start == npy.MAGIC_PREFIX:
            found = {WHOLE: np.load(path, mmap_mode="r")}
        elif start.startswith(b"PK\x03\x04"):
            found = _read_archive(path)
        elif path.suffix.lower() in (".npy", ".npz"):
            raise ValueError(f"it is not in the {path.suffix} format")
        else:
            found = {WHOLE: _read_raw(path, width)}
    except ConfigError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot read {path}: {cause}", _KEY) from None
    for name, array in found.items():
        what = str(path) if len(found) == 1 else f"{name!r} in {path}"
        if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
            message = (
                f"{what} must be numbers of shape [rows, width], not {array.dtype} {array.shape}"
            )
            raise ConfigError(message, _KEY)
        if array.shape[1] != (width := width or array.shape[1]):
            raise ConfigError(f"{what} has rows of {array.shape[1]} numbers, not {width}", _KEY)
    return found


def _read_raw(path: Path, width: int | None) -> NDArray[Any]:
    """Map a file of little-endian float32 numbers without a header."""
    if width is None:
        message = f"{path} is neither .npy nor .npz. If it is raw float32, give its rows' width"
        raise ConfigError(message, "env.tasks.width")
    size = path.stat().st_size
    rows, left = divmod(size, 4 * width)
    if left or not rows:
        raise ConfigError(
            f"{path} has {size:,} bytes: {rows:,} rows of {width} float32 numbers and {left:,} "
            "bytes more. The width is wrong, or the file is cut short",
            "env.tasks.width",
        )
    return np.memmap(path, "<f4", "r", shape=(rows, width))


def _read_archive(path: Path) -> dict[str, NDArray[Any]]:
    """Read a .npz file: its uncompressed members are mapped, and the others read whole."""
    with np.load(path) as archive:
        members = {
            member.filename.removesuffix(".npy"): member for member in archive.zip.infolist()
        }
        names = [WHOLE] if WHOLE in members else list(members)
        return {
            name: _map_member(path, members[name])
            if members[name].compress_type == zipfile.ZIP_STORED
            else np.asarray(archive[name])
            for name in names
        }


def _map_member(path: Path, member: zipfile.ZipInfo) -> NDArray[Any]:
    """Map an uncompressed member of a .npz file, which is a plain .npy file inside it.

    `np.load` ignores `mmap_mode` for archives.
    """
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)  # the lengths of its name and its extra field
        file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
        old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds Python objects")
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if fortran else "C")
