"""Regrading a record: the features that it keeps, the clues that it gives, and the grades that it takes."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from geoseg.arrays import Array
from geoseg.buildings.grading import CHECK_BELOW, nullable, share_fields
from geoseg.buildings.record import (
    Buildings,
    Record,
    grade_names,
    is_edited,
    settle_grades,
    store_description,
)
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery
from geoseg.review.learning import Classifier, Clues, Lessons, Trial
from geoseg.schemes import Scheme
from geoseg.vectors.geopackage import GeoPackage, open_geopackage, quoted

if TYPE_CHECKING:
    from geoseg.review.features import Encoder

_LAYER = "buildings"
# Under any other prefix, GDAL would offer it as a layer.
_FEATURES = "gpkgext_geoseg_features"
_STORED = np.dtype("<f2")
_GRADED_AT_ONCE = 4096


@dataclass(frozen=True)
class Regrading:
    """What was learned from how many `reviews`. There is no `trial` while the sample is too small for one.

    If the classifier is not `applied`, the model's grades stand. `changed` buildings differ from those.
    """

    applied: bool
    reviews: int
    changed: int = 0
    used_imagery: bool = False
    trial: Trial | None = None


def has_features(record: Record) -> bool:
    with open_geopackage(record.path) as package:
        return bool(package.fields(_FEATURES))


def store_features(
    record: Record, encoder: Encoder, dates: Sequence[Imagery], grid: Grid, show: Callable[[int, int], None]
) -> None:
    """Describe every building in the imagery of the `dates`, after first, as read on `grid`."""
    total = len(record.buildings())
    on_grid = replace(record, description=replace(record.description, grid=grid))
    with ExitStack() as stack:
        readers = [stack.enter_context(closing(imagery.reader())) for imagery in dates]
        # In a temporary file, so that the record is not held while a person goes on reviewing.
        spool = stack.enter_context(closing(sqlite3.connect("")))
        spool.execute("CREATE TABLE features (row INTEGER PRIMARY KEY, numbers BLOB)")
        for rows, outlines in _outlines(on_grid):
            for indexes, features in encoder.describe(outlines, readers, grid):
                numbers = map(bytes, features.astype(_STORED))
                spool.executemany(
                    "INSERT INTO features VALUES (?, ?)", zip(rows[indexes].tolist(), numbers, strict=True)
                )
                show(spool.total_changes, total)
        if not spool.total_changes:
            raise InputError(f"{dates[0].source}: shows none of the buildings of {record.path}")
        with open_geopackage(record.path, editing=True) as package:
            package.database.execute(f"DROP TABLE IF EXISTS {_FEATURES}")
            package.database.execute(f"CREATE TABLE {_FEATURES} (row INTEGER PRIMARY KEY, numbers BLOB)")
            package.database.executemany(
                f"INSERT INTO {_FEATURES} VALUES (?, ?)", spool.execute("SELECT * FROM features")
            )
    show(total, total)


def _outlines(record: Record) -> Iterator[tuple[Array, Array]]:
    """Batches of rows and their outlines. The record is free between them, and rows may go meanwhile."""
    last = -1
    while True:
        with open_geopackage(record.path) as package:
            batch = next(package.batches(_LAYER, ["rowid"], "rowid > ?", [last]), None)
            if batch is None:
                return
            (rows,) = batch
            outlines = np.concatenate([*record.outlines_in(package, _LAYER, rows, on_roofs=True)])
        last = rows[-1]
        yield np.array(rows), outlines


def regrade_record(record: Record) -> Regrading:
    """Buildings that no person graded get the classifier's grades if it does better, else the model's."""
    with open_geopackage(record.path) as package:
        buildings = record.buildings_in(package)
        lessons = Lessons.of(record.scheme, buildings)
        regrading = Regrading(applied=False, reviews=len(lessons.buildings))
        chosen = np.empty(0, int)
        grades, confidence = buildings.model_grades.copy(), np.full(len(buildings), np.nan)
        if lessons.allow_a_trial:
            clues = ClueReader(package, record, buildings)
            classifier = Classifier(clues.read(lessons.buildings), lessons, record.scheme)
            if classifier.trial.classifier_is_better:
                chosen = np.flatnonzero(clues.is_described & ~buildings.edited)
            for part in _parts(chosen, _GRADED_AT_ONCE):
                grades[part], confidence[part] = classifier.grade(clues.read(part))
            regrading = replace(
                regrading,
                applied=classifier.trial.classifier_is_better,
                changed=int((grades != buildings.model_grades).sum()),
                used_imagery=clues.has_features,
                trial=classifier.trial,
            )
    with open_geopackage(record.path, editing=True) as package:
        _write_grades(package, record.scheme, buildings.rows[chosen], grades[chosen], confidence[chosen])
        store_description(package, replace(record.description, regrading=asdict(regrading)))
    return regrading


class ClueReader:
    """Reads the clues of a few buildings at a time."""

    def __init__(self, package: GeoPackage, record: Record, buildings: Buildings) -> None:
        self._package, self._buildings = package, buildings
        confidence = "model_confidence" if "model_confidence" in package.fields(_LAYER) else "confidence"
        self._figures = ", ".join([*map(quoted, share_fields(record.scheme)), confidence])
        self._places = np.nan_to_num(record.centres_in(package))
        self.has_features = bool(package.fields(_FEATURES))
        self.is_described = buildings.review_order > 0
        if self.has_features:
            described = [row for (row,) in package.database.execute(f"SELECT row FROM {_FEATURES}")]
            self.is_described &= np.isin(buildings.rows, described)

    def read(self, indexes: Array) -> Clues:
        rows = self._buildings.rows[indexes].tolist()
        figures = np.array(self._select(self._figures, _LAYER, rows), float)
        return Clues(
            features=self._features(rows) if self.has_features else np.empty((len(rows), 0)),
            shares=figures[:, :-1],
            confidence=figures[:, -1],
            model_grades=self._buildings.model_grades[indexes],
            places=self._places[indexes],
        )

    def _features(self, rows: list[int]) -> Array:
        """NaN for a building that has none."""
        (length,) = self._package.database.execute(f"SELECT length(numbers) FROM {_FEATURES}").fetchone()
        features = np.full((len(rows), length // _STORED.itemsize), np.nan, np.float32)
        for own, (numbers,) in zip(features, self._select("numbers", _FEATURES, rows), strict=True):
            if numbers:
                own[:] = np.frombuffer(numbers, _STORED)
        return features

    def _select(self, columns: str, table: str, rows: list[int]) -> list[Any]:
        """In the order of `rows`, with nulls for one that the table lacks."""
        query = (
            f"SELECT {columns} FROM json_each(?) AS wanted "
            f"LEFT JOIN {table} ON {table}.rowid = wanted.value ORDER BY wanted.key"
        )
        return self._package.database.execute(query, [json.dumps(rows)]).fetchall()


def _write_grades(package: GeoPackage, scheme: Scheme, rows: Array, grades: Array, confidence: Array) -> None:
    """All other rows go back to the model's grades, so that a round depends on no earlier one."""
    settle_grades(package, _LAYER, scheme)
    if "model_confidence" not in package.fields(_LAYER):
        package.add_fields(_LAYER, {"model_confidence": "REAL"})
        package.database.execute(f"UPDATE {_LAYER} SET model_confidence = confidence")
    # Asked again now, since a person may have gone on reviewing.
    unedited = f"NOT {is_edited(package, _LAYER, scheme)}"
    package.database.execute(
        f"UPDATE {_LAYER} SET damage = model_damage, regraded_damage = NULL, confidence = model_confidence, "
        f"check_first = coalesce(model_confidence < {CHECK_BELOW}, 1) "
        f"WHERE regraded_damage IS NOT NULL AND {unedited}"
    )
    names = np.array(grade_names(scheme), object)[grades]
    columns: dict[str, Any] = {
        "damage": names,
        "regraded_damage": names,
        "confidence": nullable(confidence, 4),
        "check_first": (np.nan_to_num(confidence) < CHECK_BELOW).tolist(),
    }
    package.update(_LAYER, rows.tolist(), columns, where=unedited)


def _parts(values: Array, size: int) -> Iterator[Array]:
    return (values[start : start + size] for start in range(0, len(values), size))
