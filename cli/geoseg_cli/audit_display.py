"""Audits as compact tables for the terminal."""

import unicodedata
from collections.abc import Sequence

import click

import geoseg

_ZONES_SHOWN = 10


def echo_evaluation(result: "geoseg.Evaluation") -> None:
    for audit in result, *result.others:
        click.echo(f"{audit.prediction}: {audit.finding}\n")
        _echo_regions(audit)
        if audit.overall.ranking_miou is not None:
            ious = (f"{name} {_figure(iou)}" for name, iou in audit.overall.iou.items())
            click.echo(f"IoU by class, from 0 to 1: {', '.join(ious)}")
        click.echo()
    if result.others:
        _echo_changes(result)
        click.echo()
    for path in result.files:
        click.echo(f"Wrote {click.format_filename(path)}")


def _echo_regions(audit: "geoseg.Audit") -> None:
    header = ["", "damaged", "missed", "flagged wrongly"] if audit.overall.buildings else [""]
    rows = [[*header, "score"], _row("all the ground", audit.overall, audit.overall_score)]
    groups = [name for name, group in audit.groups.items() if group.was_checked]
    rows += [_row(name, audit.groups[name], audit.group_score(name)) for name in groups]
    zones = audit.worst_zones()
    rows += [_row(f"  {name}", zone, zone.ranking_miou) for name, zone in zones[:_ZONES_SHOWN]]
    _echo_table(rows)
    if len(zones) > _ZONES_SHOWN:
        click.echo(f"  and {len(zones) - _ZONES_SHOWN} more zones")
    if any(row[-1].endswith("*") for row in rows):
        click.echo("* too little labelled ground to judge")
    if audit.zones_overlap:
        click.echo("The zones overlap, so their rows add up to more than the whole.")
    for inner, outer in audit.nested_groups:
        click.echo(f"{inner} lies mostly within {outer}, so the two are not compared.")


def _row(name: str, scores: "geoseg.Scores", score: float | None) -> list[str]:
    row = [name]
    if errors := scores.buildings:
        share = "" if errors.missed_share is None else f" ({errors.missed_share:.0%})"
        row += [f"{errors.damaged:,}", f"{errors.missed:,}{share}", f"{errors.flagged_wrongly:,}"]
    doubt = " *" if score is not None and scores.too_little_data else ""
    return [*row, _figure(score) + doubt]


def _echo_changes(result: "geoseg.Evaluation") -> None:
    groups = list(result.groups) if result.fairness else []
    header = [f"change from {result.prediction}", "mIoU (95%)"]
    rows = [[*header, *groups, "gap"] if groups else header]
    for other in result.others:
        assert other.difference is not None
        changes = [other.difference.miou, *(other.difference.groups[name] for name in groups)]
        changes += [other.difference.gap] if groups else []
        rows.append(
            [other.prediction, *(_change(each.value, each.interval) if each else "-" for each in changes)]
        )
    _echo_table(rows)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _change(value: float, interval: tuple[float, float] | None) -> str:
    return f"{value:+.3f} ({interval[0]:+.3f} to {interval[1]:+.3f})" if interval else f"{value:+.3f}"


def _echo_table(rows: Sequence[Sequence[str]]) -> None:
    def width(text: str) -> int:
        return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)

    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo(
            "  ".join(
                cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)
            ).rstrip()
        )
