"""A report in the terminal."""

from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from trueppo.analysis import wording


def show(summary: dict[str, Any]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has no edge to wrap at
    for title, header, rows in wording.tables(summary).values():
        table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
        for row in rows:
            table.add_row(*map(_plain, row))
        console.print(Text(title, "bold"), table, "")
    for note in summary["notes"]:
        console.print(_plain(note))


def _plain(text: str) -> Text:
    return Text(wording.printable(text))  # names come from files, and markup in them must not act
