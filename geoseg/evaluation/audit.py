"""From counts to the audit of one or more predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoseg.errors import InputError
from geoseg.evaluation.fairness import Difference, Fairness, change_between, compare_groups
from geoseg.evaluation.intervals import cell_grids
from geoseg.evaluation.pairs import Pair
from geoseg.evaluation.scores import Region, Scorer, Scores
from geoseg.evaluation.tally import Tally, strips_of, tally
from geoseg.inference.dask_cluster import Cluster
from geoseg.schemes import Scheme
from geoseg.zones.zoning import Zoning


@dataclass(frozen=True)
class Audit:
    """One prediction's figures. Those after the first of a call have their `difference` from it."""

    prediction: str
    finding: str
    overall: Scores
    zones: dict[str, Scores]
    groups: dict[str, Scores]
    fairness: Fairness | None
    difference: Difference | None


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
    min_area: float,
    block_size: float | None,
    show: Callable[[str, int, int], None],
    cluster: Cluster | None = None,
) -> list[Audit]:
    total = sum(len(strips_of(pair.grid)) for pairs in predictions.values() for pair in pairs)
    steps, scored = iter(range(1, total + 1)), []
    for name, pairs in predictions.items():
        cells = cell_grids([pair.grid for pair in pairs], block_size)
        counts = tally(
            pairs, cells, zoning, scheme, min_area, lambda: show("Counting", next(steps), total), cluster
        )
        _check_overlap(name, pairs, counts, zoning)
        scored.append(_scored(name, counts, zoning))
    first, *others = scored
    return [first.audit, *(replace(other.audit, difference=_difference(first, other)) for other in others)]


def _check_overlap(name: str, pairs: Sequence[Pair], counts: Tally, zoning: Zoning) -> None:
    side = len(counts.scheme.classes) + 1
    if not counts.pixels.sum(axis=0).reshape(side, side)[:-1, :-1].any():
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
    fairness, by_group = compare_groups(groups), {group: each.scores for group, each in groups.items()}
    sentence = finding(overall.scores, zones, by_group, fairness)
    return _Scored(
        Audit(name, sentence, overall.scores, zones, by_group, fairness, None), counts, overall, groups
    )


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


def finding(
    overall: Scores, zones: Mapping[str, Scores], groups: Mapping[str, Scores], fairness: Fairness | None
) -> str:
    if fairness:
        worst, best = fairness.worst_group, fairness.best_group
        figures = f"mIoU {fairness.worst_miou:.2f} against {fairness.best_miou:.2f}"
        if fairness.clear:
            verdict = f"The map is worse for {worst} than for {best}: {figures}, more than chance explains."
        elif fairness.gap_interval:
            verdict = f"There is no clear gap between {worst} and {best} ({figures})"
            verdict += f", though one of up to {fairness.gap_interval[1]:.2f} cannot be ruled out."
        else:
            verdict = f"There is too little labelled ground to compare {worst} with {best} ({figures})."
        return verdict + _missed({f" in {name}": groups[name] for name in (worst, best)})
    verdict = f"The map's mIoU is {overall.miou:.2f}, and its weakest class is {overall.worst_class_name}."
    judged = {name: scores.miou or 0 for name, scores in zones.items() if not scores.too_little_data}
    if len(judged) > 1:
        lowest = min(judged, key=judged.__getitem__)
        verdict += (
            f" Of the zones with enough labelled ground, {lowest} scores lowest, at {judged[lowest]:.2f}."
        )
    return verdict + _missed({"": overall})


def _missed(places: Mapping[str, Scores]) -> str:
    errors = {place: scores.buildings for place, scores in places.items() if scores.buildings}
    parts = [f"{each.missed:,} of {each.damaged:,}{place}" for place, each in errors.items() if each.damaged]
    return f" Damaged buildings missed: {', and '.join(parts)}." if parts else ""
