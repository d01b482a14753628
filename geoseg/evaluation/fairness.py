"""Gaps between groups, and differences between predictions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from geoseg.arrays import Array
from geoseg.evaluation.intervals import LEVEL, MIN_BLOCKS, Interval, Ratios, intervals
from geoseg.evaluation.scores import Region, mean_over


@dataclass(frozen=True)
class Gap:
    """Two groups' mIoU over the classes that both have. It is `clear` if chance does not explain it."""

    worst_group: str
    best_group: str
    worst_miou: float
    best_miou: float
    gap: float
    gap_interval: Interval | None
    ratio: float | None
    clear: bool
    classes: list[str]
    missed_share_gap: float | None
    missed_share_gap_interval: Interval | None
    missed_share_clear: bool


@dataclass(frozen=True)
class Fairness(Gap):
    """The widest gap between groups that have enough data, and the gap in every pair."""

    pairs: list[Gap]


@dataclass(frozen=True)
class Change:
    value: float
    interval: Interval | None


@dataclass(frozen=True)
class Difference:
    """This prediction less the first. `gap` is between the first one's best and worst groups."""

    miou: Change | None
    groups: dict[str, Change | None]
    gap: Change | None


def compare_groups(groups: Mapping[str, Region], nested: Collection[tuple[str, str]]) -> Fairness | None:
    """Groups that are `nested`, one in the other, are much the same ground, and have no gap."""
    couples = [
        (a, b)
        for a, b in combinations(groups, 2)
        if (a, b) not in nested and (b, a) not in nested and mean_over(groups[a].ious, groups[b].ious).any()
    ]
    pairs = sorted((_gap(groups, *couple, len(couples)) for couple in couples), key=lambda pair: -pair.gap)
    if not pairs:
        return None
    widest = next((pair for pair in pairs if pair.gap_interval), pairs[0])
    return Fairness(**vars(widest), pairs=pairs)


def _gap(groups: Mapping[str, Region], first: str, second: str, comparisons: int) -> Gap:
    mean = mean_over(groups[first].ious, groups[second].ious)
    (low, worst_name), (high, best_name) = sorted(
        (_value((mean, groups[name].ious)), name) for name in (first, second)
    )
    worst, best = groups[worst_name], groups[best_name]
    terms = (mean, best.ious), (-mean, worst.ious)
    enough = not (worst.scores.too_little_data or best.scores.too_little_data)
    # Among many pairs, some would differ by chance alone (Bonferroni's correction).
    level = 1 - (1 - LEVEL) / comparisons
    missed, missed_clear = None, False
    if worst.missed and best.missed and mean_over(worst.missed, best.missed).any():
        certain = all(
            side.scores.buildings and side.scores.buildings.missed_share_interval for side in (worst, best)
        )
        missed = _change(certain, (np.ones(1), worst.missed), (-np.ones(1), best.missed))
        missed_clear = _shares_differ(worst.missed, best.missed, level)
    return Gap(
        worst_group=worst_name,
        best_group=best_name,
        worst_miou=low,
        best_miou=high,
        gap=high - low,
        gap_interval=intervals(*terms)[0] if enough else None,
        ratio=low / high if high else None,
        clear=enough and intervals(*terms, level=level)[0][0] > 0,
        classes=[name for name, weight in zip(worst.scores.iou, mean, strict=True) if weight],
        missed_share_gap=missed.value if missed else None,
        missed_share_gap_interval=missed.interval if missed else None,
        missed_share_clear=missed_clear,
    )


def _shares_differ(first: Ratios, second: Ratios, level: float) -> bool:
    if min(first.blocks[0], second.blocks[0]) < MIN_BLOCKS:
        return False
    ((low, high),) = intervals((np.ones(1), first), (-np.ones(1), second), level=level)
    # A share of none or all is the same in every replicate. The rule of three says how far off it may be.
    margin = sum(3 / side.blocks[0] for side in (first, second) if side.values[0] in (0, 1))
    return bool(low > margin or high < -margin)


def change_between(paired: bool, *signed: tuple[int, Region]) -> Change | None:
    """A signed sum of regions' mIoU, over the classes that all of them have."""
    mean = mean_over(*(region.ious for _, region in signed))
    enough = paired and not any(region.scores.too_little_data for _, region in signed)
    return _change(enough, *((sign * mean, region.ious) for sign, region in signed)) if mean.any() else None


def _change(with_interval: bool, *terms: tuple[Array, Ratios]) -> Change:
    return Change(_value(*terms), intervals(*terms)[0] if with_interval else None)


def _value(*terms: tuple[Array, Ratios]) -> float:
    return sum(float(weights @ np.nan_to_num(ratios.values)) for weights, ratios in terms)
