"""The areas and groups that an audit is broken down by."""

import logging
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.vectors.files import Layer, VectorFile, VectorLike, find_field
from geoseg.vectors.placement import check_placeable, outline, polygons_on

logger = logging.getLogger(__name__)

MAX_ZONES = 250_000
MAX_GROUPS = 50
_BLANK = "(blank)"
_MAX_LABEL = 40


@dataclass(frozen=True)
class Zoning:
    """Zones and groups as sets of features: the polygons of `frame`, or else whole class maps."""

    zones: dict[str, list[int]] = field(default_factory=dict)
    groups: dict[str, list[int]] = field(default_factory=dict)
    frame: Any = None
    source: VectorFile | None = None

    def __post_init__(self) -> None:
        if len(self.groups) > MAX_GROUPS:
            raise InputError(f"--group-by gives {len(self.groups)} groups, and the limit is {MAX_GROUPS}")

    @property
    def files(self) -> list[Path]:
        return [Path(self.source)] if self.source and self.source.frame is None else []

    @cached_property
    def shapes(self) -> dict[str, Any]:
        """Each zone as one shape, in the file's CRS."""
        parts = self.frame.geometry.to_numpy()
        return {
            zone: shapely.union_all(parts[own]) if own[1:] else parts[own[0]]
            for zone, own in self.zones.items()
        }

    @cached_property
    def zone_groups(self) -> dict[str, str]:
        group_of = {feature: group for group, features in self.groups.items() for feature in features}
        names = {
            zone: {group_of[feature] for feature in own if feature in group_of}
            for zone, own in self.zones.items()
        }
        return {zone: ", ".join(sorted(groups)) for zone, groups in names.items()}

    def zones_on(self, grid: Grid) -> dict[str, Array]:
        """Each zone's features that reach into `grid`, in its pixels."""
        shapes, numbers = self.features_on(grid, 0)
        placed = dict(zip(numbers.tolist(), shapes, strict=True))
        return {
            zone: np.array([placed[n] for n in own if n in placed], object)
            for zone, own in self.zones.items()
        }

    def features_on(self, grid: Grid, number: int) -> tuple[Array, Array]:
        """The shapes on the grid of class map `number`, and which features they are."""
        if self.source is None:
            return np.array([outline(grid.box)]), np.array([number])
        check_placeable(self.source, self.frame.crs, grid)
        return polygons_on(self.frame, grid, self.source)


def by_zones(
    zones: VectorLike | None,
    id_field: str | None,
    group_field: str | None,
    where: str | Sequence[str] | None = None,
) -> Zoning | None:
    """Features with one value of `id_field` are one zone.

    Without it, each feature is a zone, called by its `name` field or else by its position in the file.
    `where` keeps only some features: FIELD=A,B, or several such conditions.
    """
    if zones is None:
        if id_field or where:
            option = "--zone-id" if id_field else "--zones-where"
            raise InputError(f"{option} names a field of --zones, so give that file too")
        return None
    layer = Layer.of(file := VectorFile.of(zones, "zones"))
    if not where:
        _check_count(file, layer.count)
    frame = layer.read()
    if where:
        frame = _selected(frame, [where] if isinstance(where, str) else where, file)
    _check_count(file, len(frame))  # some formats cannot tell beforehand
    if frame.empty:
        raise InputError(f"{file}: holds no polygons")
    if id_field:
        names = _texts(frame[find_field(frame.columns, id_field, file)])
        if shared := [count for count in Counter(names).values() if count > 1]:
            message = "%d features of %s share a value of %s with another, and are merged into %d zones."
            logger.warning(message, sum(shared), file, id_field, len(shared))
    elif "name" in map(str.lower, frame.columns):
        names = _told_apart(_texts(frame[find_field(frame.columns, "name", file)]), frame)
    else:
        names = [str(position + 1) for position in frame.index]
        if texts := ", ".join(_text_fields(frame)[:12]):
            logger.info("The zones are numbered. To name them, give --zone-id, such as one of: %s", texts)
    groups = _texts(frame[find_field(frame.columns, group_field, file)]) if group_field else []
    grouped = dict(sorted(members_by_name(one_spelling(groups)).items()))
    grouped.pop(_BLANK, None)
    return Zoning(members_by_name(names), grouped, frame, file)


def _text_fields(frame: Any) -> list[str]:
    return [
        name for name, column in frame.items() if any(isinstance(value, str) for value in column.iloc[:100])
    ]


def _told_apart(names: list[str], frame: Any) -> list[str]:
    """A name that several features have gets the first other field that differs, or else their position."""
    counts = Counter(names)
    repeats = [row for row, name in enumerate(names) if counts[name] > 1]
    rows = frame.iloc[repeats]
    for values in [*(_texts(rows[name]) for name in _text_fields(rows)), rows.index + 1]:
        labels = {row: f"{names[row]} ({value})" for row, value in zip(repeats, values, strict=True)}
        distinct = [labels.get(row, name) for row, name in enumerate(names)]
        if len(set(distinct)) == len(names) and all(len(str(value)) <= _MAX_LABEL for value in values):
            return distinct
    return _told_apart(distinct, frame)  # another zone was already called so


def _selected(frame: Any, conditions: Sequence[str], file: VectorFile) -> Any:
    """The features that have one of the values given for each field, in any letter case."""
    matches: dict[str, Array] = defaultdict(lambda: np.zeros(len(frame), bool))
    for condition in conditions:
        name, equals, listed = map(str.strip, condition.partition("="))
        if not (name and equals):
            raise InputError(f"--zones-where {condition}: give a field and its values, as FIELD=A,B")
        name = find_field(frame.columns, name, file)
        texts = _texts(frame[name])
        folded = np.array([text.casefold() for text in texts], object)
        # A value may hold a comma itself, as in "Santa Rosa, CA".
        for value in [listed] if listed.casefold() in folded else listed.strip(",").split(","):
            found = folded == (value.strip() or _BLANK).casefold()
            if not found.any():
                known = textwrap.shorten(", ".join(sorted(set(texts))), 300, placeholder=" ...")
                raise InputError(f"{file}: no zone has {name} '{value.strip()}'. Its values are: {known}")
            matches[name] |= found
    kept = np.logical_and.reduce(list(matches.values()))
    if not kept.any():
        raise InputError(f"{file}: no zone meets every --zones-where")
    return frame[kept]


def _check_count(file: VectorFile, count: int) -> None:
    if count > MAX_ZONES:
        raise InputError(
            f"{file}: has {count:,} zones, and the limit is {MAX_ZONES:,}. Save those in your area."
        )


def _texts(column: Any) -> list[str]:
    # A column of whole numbers turns into floats as soon as one is missing.
    values = (int(value) if isinstance(value, float) and value.is_integer() else value for value in column)
    return [
        str(value).strip() or _BLANK if known else _BLANK
        for value, known in zip(values, column.notna(), strict=True)
    ]


def members_by_name(names: Iterable[str]) -> dict[str, list[int]]:
    members = defaultdict(list)
    for feature, name in enumerate(names):
        members[name].append(feature)
    return dict(members)


def one_spelling(values: Sequence[str]) -> list[str]:
    """Urban and urban are one group, under the spelling that comes first."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(value.casefold(), value) for value in values]
