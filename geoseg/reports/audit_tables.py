"""Audits as flat tables."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from geoseg.evaluation.audit import Audit
from geoseg.evaluation.buildings import COLUMNS
from geoseg.evaluation.scores import Scores
from geoseg.reports.pages import write_csv
from geoseg.reports.styles import Rule, rule_style
from geoseg.vectors.geopackage import open_geopackage
from geoseg.zones.counts import write_zones
from geoseg.zones.zoning import Zoning

# From viridis, which reads in order under any colour vision. Dark is bad.
COLOURS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
NOTHING = "#c8c8c8"
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Scale:
    """The colours of a figure, each between two `breaks`."""

    breaks: Sequence[float]
    colours: Sequence[str] = COLOURS
    form: str = ".2f"

    @classmethod
    def of(cls, audits: Iterable[Audit]) -> Scale:
        """For the zones' scores: round breaks, shared by all the predictions."""
        values = [
            zone.ranking_miou
            for audit in audits
            for zone in audit.zones.values()
            if zone.ranking_miou is not None
        ] or [0, 1]
        for step in _STEPS:
            low = min(math.floor(min(values) / step) * step, 1 - len(COLOURS) * step)
            if low + len(COLOURS) * step >= max(values):
                break
        return cls([round(low + index * step, 2) for index in range(len(COLOURS) + 1)])

    def colour(self, value: float | None) -> str:
        return NOTHING if value is None else self.colours[bisect_right(self.breaks[1:-1], value)]

    @property
    def legend(self) -> list[tuple[str, str]]:
        return [
            (f"{self.breaks[n]:{self.form}} to {self.breaks[n + 1]:{self.form}}", colour)
            for n, colour in enumerate(self.colours)
        ]

    def qgis_style(self) -> str:
        edges = [-1, *self.breaks[1:-1], 2]
        rules = [
            Rule(
                f"Score {label}", f'"ranking_miou" >= {edges[n]} AND "ranking_miou" < {edges[n + 1]}', colour
            )
            for n, (label, colour) in enumerate(self.legend)
        ]
        rules.append(Rule("Nothing to score", '"ranking_miou" IS NULL', NOTHING))
        weak = '"too_little_data" AND "ranking_miou" IS NOT NULL'
        return rule_style([*rules, Rule("Too little labelled ground", weak, "#ffffff", "b_diagonal")], 0.85)


# ColorBrewer's Oranges.
MISSED_SCALE = Scale(
    (0, 0.1, 0.25, 0.5, 0.75, 1), ("#feedde", "#fdbe85", "#fd8d3c", "#e6550d", "#a63603"), ".0%"
)

_TYPES = dict.fromkeys(["group", "prediction", "worst_class_name"], "str") | {"too_little_data": "bool"}
_TYPES |= dict.fromkeys(["pixels", "count_error", *COLUMNS], "int")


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
    """A row per prediction and region."""
    rows = []
    for audit in audits:
        levels = {"overall": {"overall": audit.overall}, "group": audit.groups, "zone": audit.zones}
        for level, regions in levels.items():
            for name, scores in regions.items():
                rows.append({"prediction": audit.prediction, "level": level, "name": name, **flat(scores)})
    return rows


def write_audit_csv(path: Path, audits: Sequence[Audit]) -> None:
    rows = audit_rows(audits)
    write_csv(path, rows[0].keys(), (row.values() for row in rows))


def write_audit_layers(path: Path, audits: Sequence[Audit], zones: Zoning) -> None:
    """The layer `zones`, and `zones_2` and so on for further predictions."""
    layers = ["zones", *(f"zones_{number}" for number in range(2, len(audits) + 1))]
    fields = {name: _TYPES.get(name, "float") for name in ["group", "prediction", *flat(audits[0].overall)]}
    for layer, audit in zip(layers, audits, strict=True):
        rows = {
            zone: {"group": zones.zone_groups[zone] or None, "prediction": audit.prediction, **flat(scores)}
            for zone, scores in audit.zones.items()
        }
        write_zones(path, layer, zones, fields, rows)
    with open_geopackage(path, editing=True) as package:
        for layer in layers:
            package.store_default_style(layer, Scale.of(audits).qgis_style())
