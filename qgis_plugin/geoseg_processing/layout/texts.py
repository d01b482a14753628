"""The layout's words. Every figure in them comes from the command."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import Any

from ..records import NOT_ASSESSED, with_interval

Facts = dict[str, Any]


@dataclass(frozen=True)
class Totals:
    """The text beside a map. `grades`, `counted` and `estimated` are a table's columns, a line per row."""

    headline: str
    note: str
    grades: str
    counted: str
    estimated: str


def counts_damage(facts: Facts) -> bool:
    return any(grade["damaged"] for grade in facts["grades"])


def worst_first(zones: dict[str, Facts]) -> list[str]:
    def damaged(name: str) -> float:
        estimate = _estimates(zones[name]).get("damaged")
        return float(estimate["total"] if estimate else zones[name]["damaged"] or 0)

    return sorted(zones, key=lambda name: (-damaged(name), name))


def title(facts: Facts, name: str) -> str:
    return str(facts["title"] or f"{'Building damage' if counts_damage(facts) else 'Map'}: {name}")


def dates(facts: Facts) -> str:
    parts = [f"Imagery: {facts['date'] or 'date not given'}"]
    if facts["before"]:
        parts.append(f"Before image: {facts['before_date'] or 'date not given'}")
    return "   ·   ".join([*parts, f"Produced: {date.today().isoformat()}"])


def credit(facts: Facts, grid: str) -> str:
    parts = [f"Imagery: {facts['credit']}." if facts["credit"] else "", grid and f"Grid: {grid}, in metres."]
    return " ".join(filter(None, [*parts, "Made with geoseg from imagery, and not checked in the field."]))


def of_all(facts: Facts) -> Totals:
    notes = []
    if _estimates(facts):
        notes.append(
            f"A person reviewed {_buildings(facts['reviewed'])}; the estimates rest on those drawn at random."
        )
    elif facts["reviewed"]:
        notes.append(
            f"Unchecked: {facts['reviewed']:,} reviewed, which is too few a random sample for an estimate."
        )
    elif any(facts["counts"].values()):
        notes.append(
            "Unchecked: these are a model's grades. Review a sample in QGIS for totals with intervals."
        )
    if facts["unmatched"] is None and facts["grades"]:
        notes.append("Buildings that the model did not find are in no total.")
    elif unmatched := sum((facts["unmatched"] or {}).values()):
        notes.append(f"Found with no footprint, and not counted: {_buildings(unmatched)}.")
    return _totals(facts, facts, notes)


def of_zone(name: str, facts: Facts) -> Totals:
    zone = facts["zones"][name]
    notes = [] if zone["covered_share"] is None else [f"{coverage(zone)} of this zone was analysed."]
    if zone["covered_share"] is not None and zone["covered_share"] < 0.995:
        notes.append("The figures are for that part alone.")
    if not _estimates(zone) and any(zone["counts"].values()):
        notes.append("Unchecked: no sample here supports an estimate.")
    return _totals(zone, facts, notes)


def coverage(zone: Facts) -> str:
    share = zone["covered_share"]
    if share is None:
        return ""
    return "Under 1%" if share < 0.01 else f"{share:.0%}"


def zone_table(names: list[str], facts: Facts) -> list[list[str]]:
    has_estimates = any(_estimates(facts["zones"][name]) for name in names)
    rows = [["Zone", "Analysed", "Assessed", "Damaged", "Share", "Estimated (95%)" if has_estimates else ""]]
    for name in names:
        zone = facts["zones"][name]
        estimate = _estimates(zone).get("damaged")
        rows.append(
            [
                name,
                coverage(zone).lower(),
                f"{zone['assessed']:,}",
                "" if zone["damaged"] is None else f"{zone['damaged']:,}",
                "" if zone["damaged_share"] is None else f"{zone['damaged_share']:.0%}",
                with_interval(estimate) if estimate else "",
            ]
        )
    return rows


def zone_notes(listed: int, with_imagery: int, facts: Facts) -> str:
    notes = []
    if sum(sum(zone["counts"].values()) for zone in facts["zones"].values()) > sum(facts["counts"].values()):
        notes.append("The zones overlap, so their counts add up to more than the total.")
    if with_imagery > listed:
        notes.append(f"Further zones with imagery: {with_imagery - listed:,}.")
    if without := len(facts["zones"]) - with_imagery:
        notes.append(f"Zones with no imagery, whose damage is unknown: {without:,}.")
    return " ".join(notes)


def meanings(facts: Facts) -> str:
    lines = [f"{grade['name']}: {grade['meaning']}" for grade in facts["grades"] if grade["meaning"]]
    if NOT_ASSESSED in facts["counts"]:
        lines.append(f"{NOT_ASSESSED}: The imagery does not show its state.")
    if damaged := [grade["name"] for grade in facts["grades"] if grade["damaged"]]:
        lines.append(f"Counted as damaged: {', '.join(damaged)}.")
    return "\n".join(lines)


def method(facts: Facts) -> str:
    maker = f"The model '{facts['model']}'" if facts["model"] else "A class map"
    if not facts["grades"]:
        work = "classified the ground"
    else:
        work = (
            "gave the buildings and their grades"
            if facts["unmatched"] is None
            else "graded the given footprints"
        )
    sentences = [f"{maker} {work}.", facts["model_limits"]]
    if _estimates(facts):
        sentences.append(
            "The estimates correct the model's grades by a person's reviews of a random sample. Their "
            "intervals cover the error of sampling, and not that of the reviewer."
        )
    return " ".join(filter(None, sentences))


def _estimates(counted: Facts) -> Facts:
    """A zone with no review of its own has only the survey's rates, which are not worth printing."""
    return {} if counted.get("sampled") == 0 else counted["estimates"] or {}


def _buildings(count: int) -> str:
    return f"{count:,} building" if count == 1 else f"{count:,} buildings"


def _totals(counted: Facts, facts: Facts, notes: list[str]) -> Totals:
    counts, estimates = counted["counts"], _estimates(counted)
    if counted["no_imagery"]:
        notes = [*notes, f"Footprints with no imagery, and not counted: {counted['no_imagery']:,}."]
    estimated = [with_interval(estimates[name]) if estimates.get(name) else "" for name in counts]
    return Totals(
        headline=_headline(counts, estimates.get("damaged"), facts),
        note=" ".join(notes),
        grades="\n".join(counts),
        counted="\n".join(f"{count:,}" for count in counts.values()),
        estimated="\n".join(estimated),
    )


def _headline(counts: dict[str, int], estimate: Facts | None, facts: Facts) -> str:
    total = sum(counts.values())
    if not total:
        return "No buildings were found" if facts["grades"] else ""
    if not counts_damage(facts):
        return _buildings(total)
    if estimate:
        low, high = estimate["interval"]
        return f"About {estimate['total']:,.0f} buildings damaged\n95% interval: {low:,.0f} to {high:,.0f}"
    damaged = sum(counts[grade["name"]] for grade in facts["grades"] if grade["damaged"])
    return f"{_buildings(damaged)} damaged\nof {total - counts.get(NOT_ASSESSED, 0):,} assessed"


def of_cluster(cluster: Facts) -> str:
    north = f"{abs(cluster['latitude']):.4f}° {'N' if cluster['latitude'] >= 0 else 'S'}"
    east = f"{abs(cluster['longitude']):.4f}° {'E' if cluster['longitude'] >= 0 else 'W'}"
    counts = f"{cluster['damaged']:,} of {cluster['buildings']:,} damaged"
    return f"{counts} in a {cluster['side_m']:g} m square\n{north}, {east}"
