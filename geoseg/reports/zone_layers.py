"""An audit's zones as a styled GeoPackage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import shapely

from geoseg.evaluation.audit import Audit
from geoseg.evaluation.zones import Breakdown
from geoseg.io.vectors import write_default_styles, write_polygons
from geoseg.reports.choropleth import Scale, qgis_style
from geoseg.reports.tables import flat

_TYPES = {
    "zone": "str",
    "group": "str",
    "prediction": "str",
    "worst_class_name": "str",
    "too_little_data": "bool",
}
_TYPES |= dict.fromkeys(["pixels", "damaged", "missed", "flagged", "flagged_wrongly", "count_error"], "int")


def zone_shapes(breakdown: Breakdown) -> dict[str, Any]:
    shapes = breakdown.frame.geometry.to_numpy()
    return {
        zone: shapes[own[0]] if len(own) == 1 else shapely.union_all(shapes[own])
        for zone, own in breakdown.zones.items()
    }


def zone_groups(breakdown: Breakdown) -> dict[str, str]:
    group_of = {feature: group for group, features in breakdown.groups.items() for feature in features}
    return {
        zone: ", ".join(sorted({group_of[feature] for feature in features if feature in group_of}))
        for zone, features in breakdown.zones.items()
    }


def write_zone_layers(path: Path, audits: Sequence[Audit], breakdown: Breakdown) -> None:
    """The layer `zones`, and `zones_2` and so on for further predictions."""
    shapes, groups = zone_shapes(breakdown), zone_groups(breakdown)
    # Large zones first, so that they do not hide the ones that they overlap.
    order = sorted(shapes, key=lambda zone: (bool(audits[0].zones[zone].pixels), -shapes[zone].area))
    layers = ["zones", *(f"zones_{number}" for number in range(2, len(audits) + 1))]
    for layer, audit in zip(layers, audits, strict=True):
        rows = [
            {
                "zone": zone,
                "group": groups[zone] or None,
                "prediction": audit.prediction,
                **flat(audit.zones[zone]),
            }
            for zone in order
        ]
        fields = {name: _TYPES.get(name, "float") for name in rows[0]}
        with write_polygons(path, layer, breakdown.frame.crs, fields, "MultiPolygon") as write:
            write((shapely.multipolygons(shapely.get_parts(shapes[row["zone"]])), row) for row in rows)
    write_default_styles(path, dict.fromkeys(layers, qgis_style(Scale.of(audits))))
