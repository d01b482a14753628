"""Audits as flat tables."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from geoseg.evaluation.audit import Audit
from geoseg.evaluation.scores import Scores


def flat(scores: Scores) -> dict[str, Any]:
    """One column per figure. An interval takes two, ending in _low and _high."""
    row: dict[str, Any] = {}

    def add(name: str, value: Any, suffix: str = "") -> None:
        if name.endswith("_interval"):
            low, high = value or (None, None)
            add(name.removesuffix("_interval"), low, f"{suffix}_low")
            add(name.removesuffix("_interval"), high, f"{suffix}_high")
        else:
            row[name + suffix] = round(value, 6) if isinstance(value, float) else value

    for field in fields(scores):
        value = getattr(scores, field.name)
        if isinstance(value, dict):
            for name, figure in value.items():
                add(field.name, figure, f"_{name}")
        elif field.name == "buildings":
            for name, figure in vars(value).items() if value else ():
                add(name, figure)
        elif field.name != "confusion":
            add(field.name, value)
    return row


def audit_rows(audits: Sequence[Audit]) -> list[dict[str, Any]]:
    return [
        {"prediction": audit.prediction, "level": level, "name": name, **flat(scores)}
        for audit in audits
        for level, regions in (
            ("overall", {"overall": audit.overall}),
            ("group", audit.groups),
            ("zone", audit.zones),
        )
        for name, scores in regions.items()
    ]


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    # The byte-order mark tells Excel that it is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(_as_text(rows[0]))
        table.writerows(_as_text(row.values()) for row in rows)


def _as_text(cells: Iterable[Any]) -> list[Any]:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in cells
    ]
