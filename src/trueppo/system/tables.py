"""CSV files as people really save them."""

import contextlib
import csv
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from trueppo.errors import FileError
from trueppo.system.storage import open_text

LIMIT_MB = 512
_HEADER_WITHIN = 20  # lines
_LONGEST_LINE = 100_000
_LARGEST = 1e100
_COUNTS = ("l", "length", "totalenvinteracts")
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


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[list[str]]  # each as long as the header
    above: str  # the text above the header


@contextlib.contextmanager
def open_table(
    path: Path,
    needed: Collection[str],
    at_most: int | None = None,
    first: int = 0,
    limit_mb: float = LIMIT_MB,
) -> Iterator[Table]:
    """The header that names the `needed` columns, and the rows under it, read on demand.

    Any of the usual separators will do. Titles above the header, comments and empty rows are
    skipped, and so is a last row that a crash cut short. With `at_most`, a table of any length is
    sampled evenly after its `first` rows.
    """
    with open_text(path, math.inf if at_most else limit_mb) as file:
        above = ""
        for line in itertools.islice(
            iter(lambda: file.readline(_LONGEST_LINE), ""), _HEADER_WITHIN
        ):
            for separator in ",;\t|":
                header = next(_rows(path, [line], separator), [])
                if set(needed) <= set(map(column_name, header)):
                    lines = _sampled(file, at_most, first) if at_most else file
                    yield Table(header, _body(path, lines, separator, header), above)
                    return
            above += line
    raise NoHeader(
        f"{path} has no header with the columns {', '.join(needed)}. Restore its first line, or "
        "check the path."
    )


def _sampled(file: TextIO, at_most: int, first: int) -> list[str]:
    """The first lines, the last ones, and between one and two times `at_most` of the rest."""
    head, middle, stride, seen = list(itertools.islice(file, first)), list[str](), 1, 0
    last: list[str] = []
    while block := file.readlines(1 << 20):
        block, last = (block := last + block)[:-_HEADER_WITHIN], block[-_HEADER_WITHIN:]
        middle += block[-seen % stride :: stride]
        seen += len(block)
        while len(middle) > 2 * at_most:
            middle, stride = middle[::2], 2 * stride
    return head + middle + last


def _body(
    path: Path, lines: Iterable[str], separator: str, header: list[str]
) -> Iterator[list[str]]:
    def whole(line: str) -> bool:
        is_cut = not line.endswith("\n") and line.count(separator) + 1 < len(header)
        return not (is_cut or line.startswith(("#{", "# {", '"#')))

    for row in _rows(path, filter(whole, lines), separator):
        if any(row) and row != header:
            yield _fitted(path, row, len(header))


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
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
    with open_table(path, needed, at_most, first) as table:
        names = [column_name(name) for name in table.header]
        columns = {name: list[str]() for name in (*needed, *optional) if name in names}
        for name in columns:
            if names.count(name) > 1:
                raise FileError(f"{path} has two columns called {name}. Rename or delete one.")
        places = [(cells, names.index(name)) for name, cells in columns.items()]
        for row in table.rows:
            for cells, place in places:
                cells.append(row[place])
    return columns


def read_numbers(path: Path, needed: Collection[str]) -> dict[str, np.ndarray]:
    return {name: numbers(path, name, cells) for name, cells in read_columns(path, needed).items()}


def numbers(path: Path, name: str, cells: list[str]) -> np.ndarray:
    """A column, with NaN where it is empty. All its cells decide together what a comma means."""
    # In a count, a mark before three digits can only group thousands.
    is_count = ("step" in name and "mean" not in name) or name in _COUNTS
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
