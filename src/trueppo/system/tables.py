"""CSV files as people really save them."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from trueppo.errors import FileError
from trueppo.system.storage import read_text

LIMIT_MB = 512
_HEADER_WITHIN = 20  # lines
_LARGEST = 1e100
_UNKNOWN = {"", "nan", "na", "n/a", "#n/a", "none", "null"}
# Digits in groups of three, then perhaps the other mark and decimals: 1,234.5 or 1.234,5.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
    for mark, other in (",.", ".,")
}


class NoHeader(FileError):
    """The file is not this kind of table."""


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def read_table(
    path: Path, needed: Collection[str], at_most: int | None = None, first: int = 0
) -> tuple[list[str], list[list[str]]]:
    """The header that names the `needed` columns, and the rows under it, each of its length.

    Any of the usual separators will do. Titles above the header and empty rows are skipped, and
    so is a last row that a crash cut short. With `at_most`, a long table is sampled evenly
    after its `first` rows.
    """
    text = read_text(path, LIMIT_MB)
    lines = text.split("\n")
    for skipped, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in ",;\t|":
            header = next(_rows(path, line, separator), [])
            if set(needed) <= set(map(column_name, header)):
                body = lines[skipped + 1 :]
                if at_most and len(body) > 2 * at_most + first and '"' not in text:
                    middle = body[first : -_HEADER_WITHIN : len(body) // at_most]
                    body = body[:first] + middle + body[-_HEADER_WITHIN:]
                rows = _rows(path, "\n".join(body), separator)
                filled = [row for row in rows if any(row) and row != header]
                if filled and len(filled[-1]) < len(header) and not text.endswith("\n"):
                    filled.pop()
                return header, [_fitted(path, row, len(header)) for row in filled]
    raise NoHeader(
        f"{path} has no header with the columns {', '.join(needed)}. Restore its first line, or "
        "check the path."
    )


def _rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise FileError(f"{path} is not a CSV file: {error}. Check the path.") from None


def _fitted(path: Path, row: list[str], width: int) -> list[str]:
    if any(row[width:]):
        raise FileError(
            f"{path} has a row of {len(row)} cells under a header of {width}, starting "
            f"{row[0]!r:.40}. If its numbers have decimal commas, separate cells with semicolons."
        )
    return row[:width] + [""] * (width - len(row))


def read_columns(
    path: Path,
    needed: Collection[str],
    optional: Collection[str] = (),
    at_most: int | None = None,
    first: int = 0,
) -> dict[str, list[str]]:
    header, rows = read_table(path, needed, at_most, first)
    names = [column_name(name) for name in header]
    for name in (*needed, *optional):
        if names.count(name) > 1:
            raise FileError(f"{path} has two columns called {name}. Rename or delete one.")
    places = {name: names.index(name) for name in (*needed, *optional) if name in names}
    return {name: [row[place] for row in rows] for name, place in places.items()}


def read_numbers(path: Path, needed: Collection[str]) -> dict[str, np.ndarray]:
    return {name: numbers(path, name, cells) for name, cells in read_columns(path, needed).items()}


def numbers(path: Path, name: str, cells: list[str]) -> np.ndarray:
    """A column, with NaN where it is empty. All its cells decide together what a comma means."""
    is_count = "step" in name  # where a mark before three digits can only group thousands
    with contextlib.suppress(ValueError):  # a column as a program wrote it is far quicker to read
        plain = np.array([float(cell or "nan") for cell in cells], np.float64)
        if not (np.abs(plain) >= _LARGEST).any() and not (is_count and "." in "".join(cells)):
            return plain
    cells = [re.sub(r"[\s']", "", cell).replace("\N{MINUS SIGN}", "-") for cell in cells]
    marked = {mark: [cell for cell in cells if mark in cell] for mark in ",."}
    groups = {
        m: bool(with_mark) and all(map(_GROUPED[m].fullmatch, with_mark))
        for m, with_mark in marked.items()
    }
    if groups[","] and not marked["."] and not is_count and max(c.count(",") for c in cells) == 1:
        raise FileError(
            f"In {path}, the comma of {name} {marked[','][0]} could mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    if groups["."] and (
        is_count or (not groups[","] and (marked[","] or max(c.count(".") for c in cells) > 1))
    ):
        cells = [cell.replace(".", "").replace(",", ".") for cell in cells]
    elif groups[","]:
        cells = [cell.replace(",", "") for cell in cells]
    else:
        cells = [cell.replace(",", ".") for cell in cells]
    return np.array([_number(path, name, cell) for cell in cells], np.float64)


def _number(path: Path, name: str, cell: str) -> float:
    if cell.lower() in _UNKNOWN:
        return math.nan
    try:
        if abs(value := float(cell)) < _LARGEST:
            return value
    except ValueError:
        pass
    raise FileError(f"In {path}, {name} holds {cell!r:.40}, which is no finite number. Correct it.")


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    cell = re.sub(r"\s", " ", cell).strip()
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
