"""The accuracy figures of one region: everything, a zone or a group."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array
from geoseg.evaluation.buildings import COLUMNS
from geoseg.evaluation.confusion import Confusion
from geoseg.evaluation.intervals import MIN_BLOCKS, Bootstrap, Interval, Ratios, effective_blocks, intervals
from geoseg.evaluation.tally import Tally
from geoseg.schemes import Scheme, class_key

_XVIEW2_GRADES = ["no-damage", "minor-damage", "major-damage", "destroyed"]
_SPECK_SHARE = 0.01

ByClass = dict[str, float | None]


@dataclass(frozen=True)
class BuildingErrors:
    """`damaged` buildings are truly so, and `flagged` ones are mapped as damaged.

    Damaged ones with `no_imagery`, and flagged ones of which the truth says nothing, are in no other count.
    """

    damaged: int
    missed: int
    flagged: int
    flagged_wrongly: int
    count_error: int
    missed_share: float | None
    missed_share_interval: Interval | None
    no_imagery: int
    flagged_unchecked: int


@dataclass(frozen=True)
class Scores:
    """docs/audit.md defines each figure. None stands for what the data cannot tell."""

    pixels: int
    nodata_share: float | None
    blocks: float
    too_little_data: bool
    miou: float | None
    miou_interval: Interval | None
    ranking_miou: float | None
    class_std: float | None
    worst_class: float | None
    worst_class_name: str | None
    bottom_30: float | None
    top_30: float | None
    xview2_score: float | None
    rednet_miou: float | None
    iou: ByClass
    iou_interval: dict[str, Interval | None]
    precision: ByClass
    recall: ByClass
    f1: ByClass
    confusion: list[list[int]]
    buildings: BuildingErrors | None

    @property
    def was_checked(self) -> bool:
        """Whether there is anything to say of the region."""
        errors = self.buildings
        return bool(self.pixels or (errors and (errors.damaged or errors.flagged or errors.no_imagery)))


class Region(NamedTuple):
    """`ious` and `missed` keep the replicates, for comparisons with other regions."""

    scores: Scores
    ious: Ratios
    missed: Ratios | None


class Scorer:
    def __init__(self, tally: Tally) -> None:
        self._tally, self._classes = tally, len(tally.scheme.classes)
        self._bootstrap = Bootstrap(sum(grid.height * grid.width for grid in tally.cells))
        entries = tally.pixels.tocoo()
        truth, predicted = np.divmod(entries.col, self._classes + 1)
        known = (truth < self._classes) & (predicted < self._classes)

        def per_class(channels: Array, chosen: Array) -> Array:
            sums = np.zeros((len(tally.units), self._classes))
            np.add.at(sums, (entries.row[chosen], channels[chosen]), entries.data[chosen])
            return sums

        self._hits, self._labelled = per_class(truth, known & (truth == predicted)), per_class(truth, known)
        self._unions = self._labelled + per_class(predicted, known) - self._hits

    def region(self, units: Array) -> Region:
        tally, scheme, cells = self._tally, self._tally.scheme, self._tally.unit_cells[units]
        counts = tally.pixels[units].sum(axis=0).reshape(self._classes + 1, -1)
        confusion = Confusion(counts[:-1, :-1])
        blocks = float(effective_blocks(np.bincount(cells, self._labelled[units].sum(axis=1)).astype(float)))
        enough, channels = round(blocks, 1) >= MIN_BLOCKS, range(self._classes)
        ratios = self._bootstrap.ratios(cells, self._hits[units], self._unions[units])
        spans: list[Interval | None] = [None] * (self._classes + 1)
        if enough:
            spans[:] = intervals((np.vstack([np.eye(self._classes), mean_over(ratios)]), ratios))
        ious = confusion.class_ious()
        ranked = sorted((iou, name) for name, iou in zip(scheme.names, ious, strict=True) if iou is not None)
        values, third = [iou for iou, _ in ranked], max(1, (3 * len(ranked) + 5) // 10)
        buildings, missed = (
            (None, None) if tally.buildings is None else self._buildings(tally.buildings[units], cells)
        )

        def by_class(figures: list[float | None]) -> ByClass:
            return dict(zip(scheme.names, figures, strict=True))

        scores = Scores(
            pixels=int(confusion.counts.sum()),
            nodata_share=float(1 - confusion.counts.sum() / counts.sum()) if counts.any() else None,
            blocks=round(blocks, 1),
            too_little_data=not enough,
            miou=confusion.miou(),
            miou_interval=spans[-1],
            ranking_miou=self._ranking_miou(confusion),
            class_std=float(np.std(values)) if values else None,
            worst_class=values[0] if values else None,
            worst_class_name=ranked[0][1] if values else None,
            bottom_30=statistics.fmean(values[:third]) if values else None,
            top_30=statistics.fmean(values[-third:]) if values else None,
            xview2_score=xview2_score(confusion, scheme),
            rednet_miou=None if scheme.background is None else confusion.without(scheme.background).miou(),
            iou=by_class(ious),
            iou_interval={
                name: spans[n] if ratios.blocks[n] >= MIN_BLOCKS else None
                for n, name in enumerate(scheme.names)
            },
            precision=by_class([confusion.precision(channel) for channel in channels]),
            recall=by_class([confusion.recall(channel) for channel in channels]),
            f1=by_class([confusion.f1([channel]) for channel in channels]),
            confusion=confusion.counts.tolist(),
            buildings=buildings,
        )
        return Region(scores, ratios, missed)

    def _ranking_miou(self, confusion: Confusion) -> float | None:
        """Over the classes of which the truth has more than a speck, unless that is only background."""
        sizes, background = confusion.counts.sum(axis=1), self._tally.scheme.background
        foreground = sizes.sum() - (0 if background is None else sizes[background])
        present = np.flatnonzero(sizes >= max(self._tally.speck_pixels, _SPECK_SHARE * foreground)).tolist()
        if set(present) <= {background}:
            return None
        return statistics.fmean(confusion.iou([channel]) or 0 for channel in present)

    def _buildings(self, rows: Array, cells: Array) -> tuple[BuildingErrors, Ratios]:
        columns = dict(zip(COLUMNS, rows.T, strict=True))
        counts = {name: int(column.sum()) for name, column in columns.items()}
        damaged, missed = counts["damaged"], counts["missed"]
        ratios = self._bootstrap.ratios(cells, columns["missed"][:, None], columns["damaged"][:, None])
        # Where all or none were missed, every replicate agrees, and the interval would have no width.
        has_interval = ratios.blocks[0] >= MIN_BLOCKS and 0 < missed < damaged
        errors = BuildingErrors(
            **counts,
            count_error=counts["flagged"] - damaged,
            missed_share=missed / damaged if damaged else None,
            missed_share_interval=intervals((np.ones(1), ratios))[0] if has_interval else None,
        )
        return errors, ratios


def mean_over(*ratios: Ratios) -> Array:
    """The coefficients of a mean over the classes that all of `ratios` have."""
    shared = np.all([~np.isnan(each.values) for each in ratios], axis=0)
    return np.asarray(shared / max(1, int(shared.sum())))


def xview2_score(confusion: Confusion, scheme: Scheme) -> float | None:
    """0.3 of the building F1, plus 0.7 of the harmonic mean of the grades' F1 on true buildings."""
    grades = scheme.grade_channels
    on_buildings = Confusion(confusion.counts * np.array([[entry.building] for entry in scheme.classes]))
    present = [f1 for channel in grades if (f1 := on_buildings.f1([channel])) is not None]
    if not present or [class_key(grade.name) for grade in scheme.grades] != _XVIEW2_GRADES:
        return None
    return 0.3 * (confusion.f1(grades) or 0) + 0.7 * statistics.harmonic_mean(present)
