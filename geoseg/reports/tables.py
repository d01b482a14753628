"""CSV files that spreadsheets open as they are."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    # The byte-order mark tells Excel that it is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(_as_text(header))
        table.writerows(map(_as_text, rows))


def _as_text(cells: Iterable[Any]) -> list[Any]:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    starts = tuple("=+-@\t\r")
    return [f"'{cell}" if isinstance(cell, str) and cell.startswith(starts) else cell for cell in cells]
