"""CSV files as people really save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from trueppo.errors import FileError
from trueppo.storage import read_text

_LIMIT_MB = 1024
_HEADER_WITHIN = 20  # lines


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def read_table(path: Path, needed: Collection[str]) -> tuple[list[str], list[list[str]]]:
    """The header that names the `needed` columns, and the rows under it, each of its length.

    Any of the usual separators will do. Titles above the header and empty rows are skipped, and
    so is a last row that a crash cut short.
    """
    text = read_text(path, _LIMIT_MB)
    for skipped, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]):
        for separator in ",;\t|":
            header = next(_rows(path, line, separator), [])
            if set(needed) <= set(map(column_name, header)):
                body = "".join(text.split("\n", skipped + 1)[skipped + 1 :])
                rows = [row for row in _rows(path, body, separator) if any(row)]
                if rows and len(rows[-1]) < len(header) and not text.endswith("\n"):
                    rows.pop()
                return header, [_fitted(path, row, len(header), separator) for row in rows]
    raise FileError(
        f"{path} has no header with the columns {', '.join(needed)}. Restore its first line, or "
        "check the path."
    )


def _rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise FileError(f"{path} is not a CSV file: {error}. Check the path.") from None


def _fitted(path: Path, row: list[str], width: int, separator: str) -> list[str]:
    if any(row[width:]):
        raise FileError(
            f"{path} has a row of {len(row)} cells under a header of {width}, starting "
            f"{row[0]!r:.40}. If its numbers have decimal commas, separate cells with semicolons."
        )
    if separator != ",":  # then a comma in a number can only be its decimal mark
        row = [re.sub(r"^([+-]?\d*),(\d+([eE][+-]?\d+)?)$", r"\1.\2", cell) for cell in row]
    return row[:width] + [""] * (width - len(row))


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    cell = re.sub(r"\s", " ", cell).strip()
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
