"""The layout's words. Every figure in them comes from the command."""

from __future__ import annotations

from datetime import date
from typing import Any, NamedTuple

from ..records import NOT_ASSESSED, with_interval

Facts = dict[str, Any]


_LONGEST_ZONE_NAME = 38


class Summary(NamedTuple):
    """The text beside a map."""

    headline: str
    note: str


def counts_damage(facts: Facts) -> bool:
    return any(grade["damaged"] for grade in facts["grades"])


def worst_first(zones: dict[str, Facts]) -> list[str]:
    """In the order of the report's own table."""

    def harm(name: str) -> tuple[float, float]:
        zone = zones[name]
        estimate = _estimates(zone).get("damaged")
        return estimate["total"] if estimate else zone["damaged"] or 0, zone["damaged_share"] or 0

    return sorted(sorted(zones), key=harm, reverse=True)


def title(facts: Facts, name: str) -> str:
    return str(facts["title"] or f"{'Building damage' if counts_damage(facts) else 'Map'}: {name}")


def dates(facts: Facts) -> str:
    parts = [f"Imagery: {facts['date'] or 'date not given'}"]
    if facts["before"]:
        parts.append(f"Before image: {facts['before_date'] or 'date not given'}")
    return "   ·   ".join([*parts, f"Produced: {date.today().isoformat()}"])


def credit(facts: Facts, grid: str) -> str:
    owner = f"Imagery: {facts['credit']}. " if facts["credit"] else ""
    return f"{owner}Grid: {grid}, in metres. Made with geoseg from imagery, and not checked in the field."


def of_all(facts: Facts) -> Summary:
    notes = []
    if _estimates(facts):
        notes.append(f"A person reviewed {_buildings(facts['reviewed'])}.")
    elif facts["reviewed"]:
        notes.append(
            f"Unchecked: an estimate takes {facts['sample']['needed']} reviews in the queue's order."
        )
    elif any(facts["counts"].values()):
        notes.append(
            "Unchecked: these are a model's grades. Review a sample in QGIS for totals with intervals."
        )
    if facts["unmatched"] is None and facts["grades"]:
        notes.append("Buildings that the model did not find are in no total.")
    elif unmatched := sum((facts["unmatched"] or {}).values()):
        notes.append(f"Found with no footprint, and not counted: {_buildings(unmatched)}.")
    if not facts["class_map"]:
        notes.append("The class map is gone, so gaps in the imagery are not hatched.")
    return _summary(facts, facts, notes)


def _of_zone(name: str, facts: Facts) -> Summary:
    zone = facts["zones"][name]
    notes = [] if zone["covered_share"] is None else [f"{_coverage(zone)} of this zone was analysed."]
    if zone["covered_share"] is not None and zone["covered_share"] < 0.995:
        notes.append("The figures are for that part alone.")
    if not _estimates(zone) and any(zone["counts"].values()):
        notes.append("Unchecked: no sample here supports an estimate.")
    return _summary(zone, facts, notes)


def _coverage(zone: Facts) -> str:
    share = zone["covered_share"]
    if share is None:
        return ""
    return "Under 1%" if share < 0.01 else f"{share:.0%}"


def grade_headings(facts: Facts) -> list[str]:
    return ["Grade", "Mapped", "Estimated (95%)"] if facts["estimates"] else ["Grade", "Mapped"]


def grade_table(facts: Facts, zone: str | None = None) -> list[list[str]]:
    counted = facts if zone is None else facts["zones"][zone]
    return [
        [grade, f"{count:,}", *_estimate_cell(counted, grade, facts)]
        for grade, count in counted["counts"].items()
    ]


def figure_field(row: int, column: int) -> str:
    return f"{('mapped', 'estimated')[column]}_{row + 1}"


def page_fields(zone: str, facts: Facts) -> dict[str, str]:
    """What the atlas puts on a zone's page."""
    fields = {"zone": zone, **_of_zone(zone, facts)._asdict()}
    for row, (_, *figures) in enumerate(grade_table(facts, zone)):
        fields |= {figure_field(row, column): figure for column, figure in enumerate(figures)}
    return fields


def zone_table(names: list[str], facts: Facts) -> list[list[str]]:
    _, _, *estimated = grade_headings(facts)
    rows = [["Zone", "Analysed", "Assessed", "Damaged", "Share", *estimated]]
    for name in names:
        zone, line = facts["zones"][name], " ".join(name.split())
        rows.append(
            [
                line if len(line) <= _LONGEST_ZONE_NAME else f"{line[: _LONGEST_ZONE_NAME - 1]}…",
                _coverage(zone).lower(),
                f"{zone['assessed']:,}",
                "" if zone["damaged"] is None else f"{zone['damaged']:,}",
                "" if zone["damaged_share"] is None else f"{zone['damaged_share']:.0%}",
                *_estimate_cell(zone, "damaged", facts),
            ]
        )
    return rows


def _estimate_cell(counted: Facts, name: str, facts: Facts) -> list[str]:
    """No cell at all while the survey has no estimates."""
    if not facts["estimates"]:
        return []
    estimate = _estimates(counted).get(name)
    return [with_interval(estimate) if estimate else ""]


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
    if facts["before"]:
        work += ", with imagery from before and after the event"
    sentences = [f"{maker} {work}.", facts["model_limits"]]
    if facts["regrading"] and facts["regrading"]["applied"]:
        sentences.append("The buildings that nobody reviewed were graded again by what the reviews showed.")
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


def _summary(counted: Facts, facts: Facts, notes: list[str]) -> Summary:
    if counted["no_imagery"]:
        notes = [*notes, f"Footprints with no imagery, and not counted: {counted['no_imagery']:,}."]
    return Summary(_headline(counted["counts"], _estimates(counted).get("damaged"), facts), " ".join(notes))


def _headline(counts: dict[str, int], estimate: Facts | None, facts: Facts) -> str:
    total = sum(counts.values())
    if not total:
        return "No buildings were found" if facts["grades"] else ""
    if not counts_damage(facts):
        return _buildings(total)
    if estimate:
        low, high = estimate["interval"]
        if low == high:
            return f"{_buildings(round(low))} damaged\nof {total:,}, as reviewed"
        return f"About {estimate['total']:,.0f} buildings damaged\n95% interval: {low:,.0f} to {high:,.0f}"
    damaged = sum(counts[grade["name"]] for grade in facts["grades"] if grade["damaged"])
    return f"{_buildings(damaged)} damaged\nof {total - counts.get(NOT_ASSESSED, 0):,} assessed"


def of_cluster(cluster: Facts) -> str:
    north = f"{abs(cluster['latitude']):.4f}° {'N' if cluster['latitude'] >= 0 else 'S'}"
    east = f"{abs(cluster['longitude']):.4f}° {'E' if cluster['longitude'] >= 0 else 'W'}"
    counts = f"{cluster['damaged']:,} of {cluster['buildings']:,} damaged"
    return f"{counts} in a {cluster['side_m']:g} m square\n{north}, {east}"
