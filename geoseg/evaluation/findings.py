"""An audit's result in plain words."""

from collections.abc import Mapping

from geoseg.evaluation.fairness import Fairness
from geoseg.evaluation.scores import Scores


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
