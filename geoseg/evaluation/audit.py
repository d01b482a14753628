"""From counts to the audit of one or more predictions."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from geoseg.errors import InputError
from geoseg.evaluation.fairness import Difference, Fairness, change_between, compare_groups
from geoseg.evaluation.findings import finding
from geoseg.evaluation.intervals import cell_grids
from geoseg.evaluation.pairs import Pair
from geoseg.evaluation.scores import Region, Scorer, Scores
from geoseg.evaluation.tally import Tally, strips_of, tally
from geoseg.inference.dask_cluster import Cluster
from geoseg.schemes import Scheme
from geoseg.zones.zoning import Zoning

# Neighbours that were drawn apart overlap by slivers.
_SLIVER_SHARE = 0.001


@dataclass(frozen=True)
class Audit:
    """One prediction's figures. Those after the first of a call have their `difference` from it.

    `nested_groups` has each group that lies mostly within another, with that other.
    """

    prediction: str
    finding: str
    overall: Scores
    zones: dict[str, Scores]
    groups: dict[str, Scores]
    fairness: Fairness | None
    difference: Difference | None
    zones_overlap: bool
    nested_groups: list[tuple[str, str]]

    @property
    def overall_score(self) -> float | None:
        """The mIoU, unless the truth shows only background."""
        return None if self.overall.ranking_miou is None else self.overall.miou

    def group_score(self, name: str) -> float | None:
        """A group's mIoU over the classes that the finding compares, so that the two always agree."""
        group = self.groups[name]
        if self.fairness is None:
            return None if group.ranking_miou is None else group.miou
        ious = [group.iou[each] for each in self.fairness.classes]
        return (
            None if None in ious or self.overall_score is None else statistics.fmean(iou or 0 for iou in ious)
        )

    def worst_zones(self, by_buildings: bool = True) -> list[tuple[str, Scores]]:
        """The zones that were checked, by their errors in buildings if they have any, else by their score."""

        def rank(entry: tuple[str, Scores]) -> tuple[float, ...]:
            zone = entry[1]
            if by_buildings and zone.buildings:
                return -zone.buildings.missed, -zone.buildings.flagged_wrongly, -zone.buildings.damaged
            return zone.ranking_miou is None, zone.too_little_data, zone.ranking_miou or 0

        return sorted((entry for entry in self.zones.items() if entry[1].was_checked), key=rank)


@dataclass(frozen=True)
class _Scored:
    audit: Audit
    tally: Tally
    overall: Region
    groups: dict[str, Region]


def audit(
    predictions: Mapping[str, Sequence[Pair]],
    scheme: Scheme,
    zoning: Zoning,
    min_area: float | None,
    block_size: float | None,
    show: Callable[[str, int, int], None],
    cluster: Cluster | None = None,
) -> list[Audit]:
    total = sum(len(strips_of(pair.grid)) for pairs in predictions.values() for pair in pairs)
    done, scored = 0, []

    def advance(strips: int) -> None:
        nonlocal done
        done += strips
        show("Counting", done, total)

    for name, pairs in predictions.items():
        cells = cell_grids([pair.grid for pair in pairs], block_size)
        counts = tally(pairs, cells, zoning, scheme, min_area, advance, cluster)
        _check_overlap(name, pairs, counts, zoning)
        scored.append(_scored(name, counts, zoning))
    first, *others = scored
    return [first.audit, *(replace(other.audit, difference=_difference(first, other)) for other in others)]


def _check_overlap(name: str, pairs: Sequence[Pair], counts: Tally, zoning: Zoning) -> None:
    if not counts.compared.any():
        raise InputError(f"{name} and {pairs[0].sample.labels} do not overlap: no pixel has a class in both")
    if zoning.source and not any(features for features, _ in counts.units):
        raise InputError(f"{zoning.source}: the zones do not overlap {name}")


def _scored(name: str, counts: Tally, zoning: Zoning) -> _Scored:
    scorer = Scorer(counts)
    overall, nothing = scorer.region(np.arange(len(counts.units))), scorer.region(np.arange(0))

    def region(features: Sequence[int]) -> Region:
        units = counts.units_in(features)
        return scorer.region(units) if len(units) else nothing

    groups = {group: region(features) for group, features in zoning.groups.items()}
    zones = {zone: region(features).scores for zone, features in zoning.zones.items()}
    nested = _nested_groups(counts, zoning)
    fairness = compare_groups(groups, nested)
    by_group = {group: each.scores for group, each in groups.items()}
    result = Audit(
        prediction=name,
        finding=finding(overall.scores, zones, by_group, fairness),
        overall=overall.scores,
        zones=zones,
        groups=by_group,
        fairness=fairness,
        difference=None,
        zones_overlap=_zones_overlap(counts, zoning),
        nested_groups=nested,
    )
    return _Scored(result, counts, overall, groups)


def _zones_overlap(counts: Tally, zoning: Zoning) -> bool:
    """On the ground that was compared."""
    zone_of = {feature: zone for zone, features in zoning.zones.items() for feature in features}
    shared = [len({zone_of.get(feature) for feature in features}) > 1 for features, _ in counts.units]
    return bool(counts.compared[shared].sum() > _SLIVER_SHARE * counts.compared.sum())


def _nested_groups(counts: Tally, zoning: Zoning) -> list[tuple[str, str]]:
    units = {group: counts.units_in(features) for group, features in zoning.groups.items()}
    sizes = {group: counts.compared[own].sum() for group, own in units.items()}
    return [
        (inner, outer)
        for inner, outer in combinations(sorted(units, key=sizes.__getitem__), 2)
        if 2 * counts.compared[np.intersect1d(units[inner], units[outer], True)].sum() > sizes[inner]
    ]


def _difference(first: _Scored, other: _Scored) -> Difference:
    # Replicates pair up only if the squares are the same ground.
    paired = all(
        a.box == b.box and a.crs == b.crs and np.allclose(a.transform[:6], b.transform[:6], rtol=1e-7, atol=0)
        for a, b in zip(first.tally.cells, other.tally.cells, strict=True)
    )
    gap = None
    if fairness := first.audit.fairness:
        signs = {fairness.best_group: 1, fairness.worst_group: -1}
        terms = [
            (sign * way, side.groups[group])
            for way, side in ((1, other), (-1, first))
            for group, sign in signs.items()
        ]
        gap = change_between(paired, *terms)
    return Difference(
        miou=change_between(paired, (1, other.overall), (-1, first.overall)),
        groups={
            name: change_between(paired, (1, other.groups[name]), (-1, group))
            for name, group in first.groups.items()
        },
        gap=gap,
    )
