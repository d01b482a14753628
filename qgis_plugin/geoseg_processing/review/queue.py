"""The buildings of a record in their review order, and the saving of answers."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from qgis.core import QgsFeatureRequest

from ..records import Record

# QGIS would sort the whole layer itself, whereas a range of review_order is found by the index.
_RANGE = 200


class NotSaved(Exception):
    pass


@dataclass(frozen=True)
class Building:
    """`answer` is a person's grade, if there is one. The shift, in metres, puts the outline on the roof."""

    id: int
    order: int
    outline: Any
    shift_east: float
    shift_north: float
    answer: str | None
    model_damage: str


class Queue:
    """`current` is the building to show, or None when all are reviewed."""

    def __init__(self, record: Record) -> None:
        self._path, self._file = record.path, record.path.stat()
        self.layer = record.open("buildings")
        self.length = int(self.layer.maximumValue(self._field("review_order")) or 0)
        self.current = self._unreviewed_after(0)
        end = self.current.order - 1 if self.current else self.length
        self._history = [row.id() for row in self._rows(end - _RANGE, end)]

    def answer(self, damage: str) -> None:
        """Commit the grade to the file, and go on."""
        assert self.current is not None
        if not self._path.exists() or not os.path.samestat(self._file, self._path.stat()):
            raise NotSaved(f"{self._path.name} has been moved or replaced. Open it again.")
        provider = self.layer.dataProvider()
        provider.clearErrors()
        values = {self._field("damage"): damage, self._field("reviewed"): True}
        if not provider.changeAttributeValues({self.current.id: values}) or provider.hasErrors():
            raise NotSaved(" ".join(provider.errors()) or f"{self._path.name} cannot be written to.")
        self.forward()

    def forward(self) -> None:
        """After the last building come those that were skipped."""
        if self.current:
            self._history.append(self.current.id)
            self.current = self._unreviewed_after(self.current.order) or self._unreviewed_after(0)

    def back(self) -> None:
        if self._history:
            self.current = self._building(self._history.pop()) or self.current

    def _unreviewed_after(self, order: int) -> Building | None:
        for start in range(order, self.length, _RANGE):
            for row in self._rows(start, start + _RANGE):
                if not row["reviewed"]:
                    return self._building(row.id())
        return None

    def _rows(self, after: int, last: int) -> list[Any]:
        request = QgsFeatureRequest().setFlags(QgsFeatureRequest.Flag.NoGeometry)
        request.setFilterExpression(f'"review_order" > {after} AND "review_order" <= {last}')
        request.setSubsetOfAttributes(["review_order", "reviewed"], self.layer.fields())
        return sorted(self.layer.getFeatures(request), key=lambda row: row["review_order"])

    def _building(self, feature_id: int) -> Building | None:
        feature = self.layer.getFeature(feature_id)
        if not feature.isValid():
            return None
        row = dict(zip(self.layer.fields().names(), feature.attributes()))
        return Building(
            id=feature_id,
            order=row["review_order"],
            outline=feature.geometry(),
            shift_east=row.get("shift_east_m") or 0.0,
            shift_north=row.get("shift_north_m") or 0.0,
            answer=row["damage"] if row["reviewed"] else None,
            model_damage=row["model_damage"],
        )

    def _field(self, name: str) -> int:
        return int(self.layer.fields().indexOf(name))
