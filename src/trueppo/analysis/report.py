import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trueppo.analysis import page
from trueppo.analysis.summary import counted, summarize
from trueppo.errors import ConfigError
from trueppo.runs.reading.discovery import find_results
from trueppo.system import storage

PathLike = str | os.PathLike[str]


def report(*paths: PathLike | Sequence[PathLike], html: PathLike | None = None) -> dict[str, Any]:
    """Compare the methods under `paths`. Returns what `trueppo report --json` prints."""
    lists = ([each] if isinstance(each, str | os.PathLike) else each for each in paths)
    found = [Path(path).expanduser() for each in lists for path in each]
    if not found:
        raise ConfigError("There is nothing to report on. Name an experiment's folder.")
    if (
        html is not None
        and Path(html).exists()
        and Path(html).suffix.lower() not in (".html", ".htm")
    ):
        raise ConfigError(f"{html} exists and is no page. Give --html a name that ends in .html.")
    results = find_results(found)
    summary = summarize(results)
    if html is not None:
        storage.write_atomically(
            Path(html), page.render(summary, counted(results)).encode(errors="replace")
        )
    return summary
