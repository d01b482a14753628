"""The record: a result's GeoPackage. Its layer `buildings` is the one source of every count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.buildings.description import Description, Link, ResultFiles
from geoseg.buildings.first_format import FIRST_FORMAT_FIELDS, infer_description, missing_fields
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.schemes import NOT_A_BUILDING, NOT_ASSESSED, Scheme, class_key
from geoseg.vectors.geopackage import GeoPackage, open_geopackage, quoted, shapes_from
from geoseg.vectors.placement import to_pixels
from geoseg.zones.membership import centres_of

BUILDING_LAYERS = ("buildings", "unmatched")
LAYERS = (*BUILDING_LAYERS, "zones")
# In place of an index into the scheme's grades.
UNASSESSED, NO_BUILDING = -1, -2
# Programs with no booleans leave text.
TRUE_TEXTS = ("1", "1.0", "true", "t", "yes", "y")
IS_REVIEWED = f"lower(coalesce(reviewed, 0)) IN {TRUE_TEXTS}"
# With the prefix of extensions, so that programs do not offer it as a layer.
_DESCRIPTION_TABLE = "gpkgext_geoseg_record"


@dataclass(frozen=True)
class Buildings:
    """A layer's rows as arrays. Grades are indexes into the scheme's, UNASSESSED or NO_BUILDING.

    `rows` are the table's own keys. `is_mapped` is false for a row that a person added.
    `edited` marks a grade that a person set, whether or not they ticked `reviewed`.
    `review_order` is 0 where there is none, and `confidence` NaN.
    """

    rows: Array
    ids: Array
    grades: Array
    model_grades: Array
    reviewed: Array
    edited: Array
    review_order: Array
    confidence: Array
    has_imagery: Array
    is_mapped: Array

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Record:
    """It keeps no file open. `layers` are those of LAYERS that it has."""

    path: Path
    description: Description
    layers: tuple[str, ...]

    @classmethod
    def open(cls, path: Path) -> Record:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        if record := cls.find(path):
            return record
        raise InputError(f"{path}: is not a GeoPackage that predict or vectorize wrote")

    @classmethod
    def find(cls, path: Path) -> Record | None:
        """The record at `path`, or None if that is some other file or none."""
        if not _is_database(path):
            return None
        with open_geopackage(path) as package:
            layers = tuple(layer for layer in LAYERS if package.fields(layer))
            if "buildings" in layers and (
                missing := FIRST_FORMAT_FIELDS - package.fields("buildings").keys()
            ):
                if package.fields(_DESCRIPTION_TABLE):
                    raise InputError(f"{path}: its layer 'buildings' has lost the field '{min(missing)}'")
                return None
            if package.fields(_DESCRIPTION_TABLE):
                (text,) = package.database.execute(f"SELECT description FROM {_DESCRIPTION_TABLE}").fetchone()
                return cls(path, Description.from_json(text, path), layers)
            if "buildings" in layers or "covered_share" in package.fields("zones"):
                return cls(path, infer_description(package, ResultFiles(path), layers), layers)
        return None

    @classmethod
    def create(cls, path: Path, description: Description) -> Record:
        """Describe the layers that were written at `path`, if any were."""
        with open_geopackage(path, editing=True) as package:
            store_description(package, description)
        return cls.open(path)

    @property
    def scheme(self) -> Scheme:
        return self.description.scheme

    @property
    def grid(self) -> Grid:
        return self.description.grid

    @property
    def files(self) -> ResultFiles:
        return ResultFiles(self.path)

    @property
    def has_footprints(self) -> bool:
        return "unmatched" in self.layers

    def class_map(self) -> str | None:
        link = self.description.class_map
        return link.find(self.path.parent) if link else None

    def locate(self, links: Sequence[Link]) -> list[str]:
        """Where all of the `links` lie now, or nothing if one is gone."""
        found = [location for link in links if (location := link.find(self.path.parent))]
        return found if len(found) == len(links) else []

    def buildings(self, layer: str = "buildings") -> Buildings:
        with open_geopackage(self.path) as package:
            return self.buildings_in(package, layer)

    def buildings_in(self, package: GeoPackage, layer: str = "buildings") -> Buildings:
        """The same, within a transaction of the caller's."""
        kinds = int, int, np.int16, np.int16, bool, bool, int, np.float32, bool, bool
        parts = [[np.empty(0, kind)] for kind in kinds]
        if layer in self.layers:
            made_up = missing_fields(package.fields(layer), self.scheme)
            model_damage = made_up.get("model_damage", "model_damage")
            because = made_up.get("unassessed_because", "unassessed_because")
            columns = {
                "rows": "rowid",
                "ids": "coalesce(CAST(building_id AS INTEGER), 0)",
                "grades": "damage",
                "model_grades": model_damage,
                "reviewed": IS_REVIEWED,
                "edited": is_edited(package, layer, self.scheme),
                "review_order": f"coalesce({made_up.get('review_order', 'review_order')}, 0)",
                "confidence": "confidence",
                "has_imagery": f"{because} IS NOT 'no-imagery'",
                "is_mapped": f"{model_damage} IS NOT NULL",
            }
            for batch in package.batches(layer, [columns[field.name] for field in fields(Buildings)]):
                values: dict[str, Any] = dict(zip(columns, batch, strict=True))
                for name in "grades", "model_grades":
                    values[name] = self._grade_indexes(values[name], values["ids"])
                for part, kind, column in zip(parts, kinds, values.values(), strict=True):
                    part.append(np.array(column, kind))
        return Buildings(*map(np.concatenate, parts))

    def outlines(
        self, layer: str = "buildings", rows: Sequence[int] | None = None, on_roofs: bool = False
    ) -> Iterator[Array]:
        """Batches of outlines in the pixels of `grid`, in the order of `buildings`, or only those of `rows`.

        `on_roofs` moves footprints by their recorded shifts, as they were to be graded.
        """
        with open_geopackage(self.path) as package:
            yield from self.outlines_in(package, layer, rows, on_roofs)

    def outlines_in(
        self, package: GeoPackage, layer: str, rows: Sequence[int] | None = None, on_roofs: bool = False
    ) -> Iterator[Array]:
        if layer not in self.layers:
            return
        columns, crs = [package.geometry(layer)], package.crs(layer)
        if on_roofs and "shift_east_m" in package.fields(layer) and self.grid.gsd():
            columns += ["coalesce(shift_east_m, 0)", "coalesce(shift_north_m, 0)"]
        where = "1" if rows is None else f"rowid IN ({','.join(str(int(row)) for row in rows)})"
        for blobs, *shifts in package.batches(layer, columns, where):
            placed = to_pixels(shapes_from(blobs), crs, self.grid)
            yield shifted(placed, np.array(shifts, float).T, self.grid) if shifts else placed

    def centres_in(self, package: GeoPackage, layer: str = "buildings") -> Array:
        return np.concatenate([np.empty((0, 2)), *map(centres_of, self.outlines_in(package, layer))])

    def _grade_indexes(self, texts: Sequence[Any], ids: Sequence[int]) -> list[int]:
        known = grade_meanings(self.scheme)
        indexes = {text: known.get("" if text is None else class_key(text)) for text in set(texts)}
        for text, index in indexes.items():
            if index is None:
                raise InputError(
                    f"{self.path}: building {ids[texts.index(text)]} has the damage '{text}'. "
                    f"Give it one of: {', '.join(grade_names(self.scheme))}"
                )
        return [indexes[text] or 0 for text in texts]


def grade_names(scheme: Scheme) -> list[str]:
    """The value of `damage` for each grade index, the negative ones included."""
    return [*(grade.name for grade in scheme.grades), NOT_A_BUILDING, NOT_ASSESSED]


def grade_meanings(scheme: Scheme) -> dict[str, int]:
    """The grade index for each `class_key` that a person may put into `damage`."""
    meanings = {"": UNASSESSED, NOT_ASSESSED: UNASSESSED, NOT_A_BUILDING: NO_BUILDING}
    for entry in scheme.classes:
        index = scheme.grades.index(entry) if entry.building else NO_BUILDING
        meanings = {str(entry.id): index} | meanings | {class_key(entry.name): index}
    return meanings


def is_edited(package: GeoPackage, layer: str, scheme: Scheme) -> str:
    """SQL for the rows whose grade a person set."""
    made_up = missing_fields(package.fields(layer), scheme)
    regraded, model = (made_up.get(name, name) for name in ("regraded_damage", "model_damage"))
    return f"({IS_REVIEWED} OR damage IS NOT coalesce({regraded}, {model}))"


def store_description(package: GeoPackage, description: Description) -> None:
    package.database.execute(f"CREATE TABLE IF NOT EXISTS {_DESCRIPTION_TABLE} (description TEXT)")
    package.database.execute(f"DELETE FROM {_DESCRIPTION_TABLE}")
    package.database.execute(f"INSERT INTO {_DESCRIPTION_TABLE} VALUES (?)", [description.to_json()])


def settle_grades(package: GeoPackage, layer: str, scheme: Scheme) -> None:
    """Add the fields that a layer lacks, spell `damage` one way, and derive `damaged` from it."""
    database, table = package.database, quoted(layer)
    for name, value in missing_fields(package.fields(layer), scheme).items():
        package.add_fields(layer, {name: "INTEGER" if name == "review_order" else "TEXT"})
        if value != "NULL":
            database.execute(f"UPDATE {table} SET {name} = {value}")
    meanings, names = grade_meanings(scheme), grade_names(scheme)
    for text, damaged in database.execute(f"SELECT DISTINCT damage, damaged FROM {table}").fetchall():
        index = meanings["" if text is None else class_key(text)]
        settled = names[index], scheme.grades[index].damaged if index >= 0 else None
        if (text, damaged) != settled:
            database.execute(
                f"UPDATE {table} SET damage = ?, damaged = ? WHERE damage IS ? AND damaged IS ?",
                [*settled, text, damaged],
            )


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def shifted(outlines: Array, shifts_m: Array, grid: Grid) -> Array:
    """Outlines in the pixels of `grid`, each moved by its metres east and north."""
    to_ground = grid.compass(np.array([[grid.width / 2, grid.height / 2]]))[0]
    moves = np.linalg.solve(to_ground, shifts_m.T).T
    points, owners = shapely.get_coordinates(outlines, return_index=True)
    return np.asarray(shapely.set_coordinates(outlines.copy(), points + moves[owners]))
