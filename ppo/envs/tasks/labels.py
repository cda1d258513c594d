"""Reading the labels of `env.tasks` from a CSV file as people save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.config.text_files import read_text
from ppo.errors import ConfigError, warn

TARGET = "target"
_KEY = "env.tasks.labels"
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # the most that may stand above the header
_BOOLS = {"true": True, "yes": True, "false": False, "no": False}
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_DECIMAL = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|nan|-?inf", re.I)

_Row = tuple[int, list[str]]  # its line and its cells


def read_labels(path: Path) -> dict[str, NDArray[Any]]:
    """Read each column, under its name in lower case, as ints, floats, bools or text."""
    header, rows = _find_table(read_text(path, _KEY), path)
    names = [name.lower() for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ConfigError(f"{path} has two columns named {repeated[0]}", _KEY)
    columns: dict[str, list[str]] = {name: [] for name in names if name}
    lines = []
    for line, cells in rows:
        lines.append(line)
        if any(cells[len(names) :]):
            raise ConfigError(
                f"{path}:{line} has {len(cells)} cells under {len(names)} headings. Put text that "
                "holds the separator in double quotes",
                _KEY,
            )
        by_name = dict(zip(names, cells, strict=False))
        if not by_name.get(TARGET):
            raise ConfigError(f"{path}:{line} has no {TARGET}", _KEY)
        for name, column in columns.items():
            column.append(by_name.get(name, ""))
    columns[TARGET] = [cell.lower() for cell in columns[TARGET]]
    labels = {name: parse_column(cells) for name, cells in columns.items()}
    for name, cells in columns.items():
        odd = [row for row, cell in enumerate(cells) if not _is_number_or_bool(cell)]
        if labels[name].dtype.kind == "U" and 0 < len(odd) < len(cells) / 2:
            warn(
                f"{path}:{lines[odd[0]]} has {cells[odd[0]]!r} in the column {name}, so the env "
                "gets that whole column as text, although it mostly holds numbers or bools."
            )
    return labels


def parse_column(cells: list[str]) -> NDArray[Any]:
    """Convert cells to the narrowest type that holds them all. Among numbers, a gap is NaN."""
    if all(map(_WHOLE.fullmatch, cells)):
        return np.array(list(map(int, cells)), np.int64)
    if not any(cells) or not all(map(_is_number_or_bool, filter(None, cells))):
        return np.array(cells, str)
    if all(cell.lower() in _BOOLS for cell in cells):
        return np.array([_BOOLS[cell.lower()] for cell in cells])
    numbers = np.array([float(_BOOLS.get(c.lower(), c.replace(",", ".") or "nan")) for c in cells])
    whole = (abs(numbers) < 2**53).all() and (numbers == numbers.round()).all()
    return numbers.astype(np.int64) if whole else numbers


def _is_number_or_bool(cell: str) -> bool:
    return cell.lower() in _BOOLS or _DECIMAL.fullmatch(cell) is not None


def _find_table(text: str, path: Path) -> tuple[list[str], Iterator[_Row]]:
    """Find the separator and the header, and return the header and the rows below it.

    The header is the first row with a cell that says "target". `csv.Sniffer` cannot do this: title
    lines and decimal commas mislead it, and it fails on a single column.
    """
    found = []
    for delimiter in _DELIMITERS:
        rows = _csv_rows(text, delimiter, path)
        try:
            for _, (line, cells) in zip(range(_TITLE_LINES + 1), rows, strict=False):
                if TARGET in map(str.lower, cells):
                    found.append((line, cells, rows))
                    break
        except ConfigError:  # its quotes make no sense with this separator
            continue
    if not found:
        start = next(filter(str.strip, text.splitlines()), "")
        raise ConfigError(f"{path} has no column named {TARGET}. It begins: {start!r:.80}", _KEY)
    _, header, rows = min(found, key=lambda candidate: (candidate[0], -len(candidate[1])))
    return header, rows


def _csv_rows(text: str, delimiter: str, path: Path) -> Iterator[_Row]:
    """The rows that are not blank, with their cells normalised and stripped."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [unicodedata.normalize("NFKC", c).strip() for c in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise ConfigError(f"{path}:{reader.line_num} is not CSV: {error}", _KEY) from None
