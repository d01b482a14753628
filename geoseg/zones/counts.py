"""What a response team gets per zone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geoseg.schemes import NOT_ASSESSED, Scheme
from geoseg.vectors.files import Layer, VectorFile
from geoseg.vectors.writing import free_names, write_polygons
from geoseg.zones.zoning import Zoning


@dataclass(frozen=True)
class ZoneCounts:
    """`damaged_share` is of the `assessed` buildings. Class areas are in square metres.

    `sampled` counts the reviews here that belong to the random sample, which the `estimates` rest on.
    """

    counts: dict[str, int]
    no_imagery: int
    assessed: int
    damaged: int | None
    damaged_share: float | None
    covered_share: float | None
    class_areas_m2: dict[str, float] | None
    sampled: int = 0
    estimates: dict[str, dict[str, Any]] | None = None
    accuracy: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        counts: dict[str, int],
        no_imagery: int,
        scheme: Scheme,
        covered_share: float | None = None,
        class_areas_m2: dict[str, float] | None = None,
    ) -> ZoneCounts:
        assessed = sum(counts.values()) - counts.get(NOT_ASSESSED, 0)
        damaged = None
        if any(grade.damaged is not None for grade in scheme.grades):
            damaged = sum(counts[grade.name] for grade in scheme.grades if grade.damaged)
        share = round(damaged / assessed, 4) if assessed and damaged is not None else None
        return cls(counts, no_imagery, assessed, damaged, share, covered_share, class_areas_m2)

    def row(self) -> dict[str, tuple[str, Any]]:
        """Each field's type and value."""

        def named(prefix: str, values: dict[str, Any], kind: str) -> dict[str, tuple[str, Any]]:
            names = field_names(prefix, list(values))
            return {name: (kind, value) for name, value in zip(names, values.values(), strict=True)}

        estimate = (self.estimates or {}).get("damaged", {"total": None, "interval": (None, None)})
        low, high = estimate["interval"]
        totals = {
            "no_imagery": ("int", self.no_imagery),
            "assessed": ("int", self.assessed),
            "damaged": ("int", self.damaged),
            "damaged_share": ("float", self.damaged_share),
            "sampled": ("int", self.sampled),
            "estimate_damaged": ("int", estimate["total"]),
            "estimate_damaged_low": ("int", low),
            "estimate_damaged_high": ("int", high),
        }
        buildings = named("count_", self.counts, "int") | totals if self.counts else {}
        return (
            buildings
            | {"covered_share": ("float", self.covered_share)}
            | named("m2_", self.class_areas_m2 or {}, "float")
        )


def field_names(prefix: str, names: Sequence[str]) -> list[str]:
    """One for each class name, numbered where names alone would clash."""
    fields = [prefix + re.sub(r"\W+", "_", name.lower()).strip("_") for name in names]
    if len(set(fields)) < len(fields):
        return [f"{field}_{number}" for number, field in enumerate(fields)]
    return fields


def write_zones(
    path: Path, layer: str, zones: Zoning, fields: Mapping[str, str], rows: Mapping[str, Mapping[str, Any]]
) -> None:
    """Each zone with its `rows`, and with the fields of its source."""
    # Large zones first, so that they do not hide the ones that they overlap.
    order = sorted(rows, key=lambda zone: -zones.shapes[zone].area)
    types = {"zone": "str", **fields}
    columns = {"zone": order} | {name: [rows[zone][name] for zone in order] for name in fields}
    (source,) = Layer.of(VectorFile.of(zones.frame, "zones")).batches()
    own = [*types, *(name for name in source.fields if _is_figure(name))]
    # The figures of an earlier result would be stale.
    is_result = {"zone", "covered_share"} <= source.fields.keys()
    theirs = [name for name in source.fields if not (is_result and name in own)]
    for name, new_name in zip(theirs, free_names(theirs, own), strict=True):
        types[new_name], values = source.field_types[name], source.fields[name].to_pylist()
        columns[new_name] = [_shared([values[feature] for feature in zones.zones[zone]]) for zone in order]
    with write_polygons(path, layer, zones.frame.crs, types, "MultiPolygon") as write:
        write(np.array([zones.shapes[zone] for zone in order]), columns)


def _is_figure(name: str) -> bool:
    """Whether a report may fill in a field of this name."""
    totals = "no_imagery", "assessed", "damaged", "damaged_share", "covered_share", "sampled"
    return name.lower() in totals or name.lower().startswith(("count_", "m2_", "estimate_"))


def _shared(values: list[Any]) -> Any:
    """The value that all the features of a zone have, if they agree."""
    return values[0] if len(set(values)) == 1 else None
