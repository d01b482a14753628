"""Audits as flat tables."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from geoseg.evaluation.audit import Audit
from geoseg.evaluation.scores import Scores
from geoseg.evaluation.zones import Breakdown
from geoseg.io.vectors import write_default_styles
from geoseg.reports.choropleth import Scale
from geoseg.reports.tables import write_csv
from geoseg.reports.zone_layers import write_zones

_TYPES = dict.fromkeys(["group", "prediction", "worst_class_name"], "str") | {"too_little_data": "bool"}
_TYPES |= dict.fromkeys(["pixels", "damaged", "missed", "flagged", "flagged_wrongly", "count_error"], "int")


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


def write_audit_csv(path: Path, audits: Sequence[Audit]) -> None:
    rows = [
        [audit.prediction, level, name, *flat(scores).values()]
        for audit in audits
        for level, regions in {
            "overall": {"overall": audit.overall},
            "group": audit.groups,
            "zone": audit.zones,
        }.items()
        for name, scores in regions.items()
    ]
    write_csv(path, ["prediction", "level", "name", *flat(audits[0].overall)], rows)


def write_audit_layers(path: Path, audits: Sequence[Audit], zones: Breakdown) -> None:
    """The layer `zones`, and `zones_2` and so on for further predictions."""
    layers = ["zones", *(f"zones_{number}" for number in range(2, len(audits) + 1))]
    fields = {name: _TYPES.get(name, "float") for name in ["group", "prediction", *flat(audits[0].overall)]}
    for layer, audit in zip(layers, audits, strict=True):
        rows = {
            zone: {"group": zones.zone_groups[zone] or None, "prediction": audit.prediction, **flat(scores)}
            for zone, scores in audit.zones.items()
        }
        write_zones(path, layer, zones, fields, rows)
    write_default_styles(path, dict.fromkeys(layers, Scale.of(audits).qgis_style()))
