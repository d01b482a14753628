"""An audit's finding, in words that need no statistics. Each figure in it is also in the page's tables."""

from collections.abc import Mapping

from geoseg.evaluation.fairness import Fairness
from geoseg.evaluation.scores import BuildingErrors, Scores


def finding(
    overall: Scores, zones: Mapping[str, Scores], groups: Mapping[str, Scores], fairness: Fairness | None
) -> str:
    sentences = []
    if overall.buildings:
        sentences += _on_buildings(overall.buildings)
        sentences += _on_missed_shares(groups, fairness) or _on_the_worst_zone(zones)
    if overall.ranking_miou is not None:
        sentences += _on_the_gap(fairness) if fairness else _on_pixels(overall, zones)
    return (
        " ".join(sentences) or "The truth shows only background on the mapped ground, so there is no score."
    )


def _on_buildings(errors: BuildingErrors) -> list[str]:
    if errors.missed_share is None:
        first = "The truth has no damaged buildings on the mapped ground"
    elif not errors.missed:
        first = f"The map missed none of {_buildings(errors.damaged, 'damaged')}"
    else:
        first = f"The map missed {errors.missed:,} of {_buildings(errors.damaged, 'damaged')}"
        first += f" ({errors.missed_share:.0%})"
    if errors.flagged_wrongly:
        sentences = [f"{first}. It flagged {_buildings(errors.flagged_wrongly)} as damaged wrongly."]
    else:
        sentences = [f"{first}. No building that could be checked was flagged wrongly."]
    if errors.flagged_unchecked:
        sentences.append(f"The truth says nothing of {_buildings(errors.flagged_unchecked, 'flagged')}.")
    if errors.no_imagery:
        sentences.append(f"The map has no imagery of another {_buildings(errors.no_imagery, 'damaged')}.")
    return sentences


def _buildings(count: int, kind: str = "") -> str:
    return " ".join(filter(None, [f"{count:,}", kind, "building" if count == 1 else "buildings"]))


def _on_missed_shares(groups: Mapping[str, Scores], fairness: Fairness | None) -> list[str]:
    pairs = [pair for pair in fairness.pairs if pair.missed_share_gap] if fairness else []
    if not pairs:
        return []
    widest = max(pairs, key=lambda pair: (pair.missed_share_clear, abs(pair.missed_share_gap or 0)))
    shares = {
        name: errors.missed_share or 0
        for name in (widest.worst_group, widest.best_group)
        if (errors := groups[name].buildings)
    }
    fewer, more = sorted(shares, key=shares.__getitem__)
    chance = "is more than chance explains" if widest.missed_share_clear else "could be chance"
    return [
        f"It missed {shares[more]:.0%} of the damaged buildings in {more} "
        f"and {shares[fewer]:.0%} in {fewer}, a difference that {chance}."
    ]


def _on_the_worst_zone(zones: Mapping[str, Scores]) -> list[str]:
    errors = {
        name: zone.buildings for name, zone in zones.items() if zone.buildings and zone.buildings.damaged
    }
    if len(errors) < 2:
        return []
    name, worst = max(errors.items(), key=lambda entry: entry[1].missed)
    return [f"It missed the most in {name}: {worst.missed:,} of {worst.damaged:,}."] if worst.missed else []


def _on_the_gap(gap: Fairness) -> list[str]:
    worst, best = gap.worst_group, gap.best_group
    scores = f"they score {gap.worst_miou:.2f} and {gap.best_miou:.2f} out of 1"
    if gap.clear:
        return [f"The map is worse for {worst} than for {best} pixel by pixel, beyond chance: {scores}."]
    if gap.gap_interval:
        return [
            f"Pixel by pixel, there is no clear gap between {worst} and {best}: {scores}.",
            f"A gap of up to {gap.gap_interval[1]:.2f} cannot be ruled out.",
        ]
    return [f"There is too little labelled ground to compare {worst} with {best} pixel by pixel: {scores}."]


def _on_pixels(overall: Scores, zones: Mapping[str, Scores]) -> list[str]:
    sentences = [
        f"Pixel by pixel, the map scores {overall.miou:.2f} out of 1 (mIoU), "
        f"and its weakest class is {overall.worst_class_name}."
    ]
    judged = {
        name: zone.ranking_miou
        for name, zone in zones.items()
        if zone.ranking_miou is not None and not zone.too_little_data
    }
    if len(judged) > 1 and not overall.buildings:
        lowest = min(judged, key=judged.__getitem__)
        sentences.append(f"Of the zones that can be judged, {lowest} scores lowest, at {judged[lowest]:.2f}.")
    return sentences
