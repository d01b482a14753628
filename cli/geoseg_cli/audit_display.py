"""Audits as compact tables for the terminal."""

import unicodedata
from collections.abc import Sequence

import click

import geoseg

_ZONES_SHOWN = 10


def echo_evaluation(result: geoseg.Evaluation) -> None:
    for audit in result, *result.others:
        click.echo(f"{audit.prediction}: {audit.finding}\n")
        _echo_regions(audit)
        if audit.overall_score is not None:
            ious = (f"{name} {_figure(iou)}" for name, iou in audit.overall.iou.items())
            click.echo(f"\nIoU by class: {', '.join(ious)}. Their average (mIoU): {audit.overall_score:.2f}")
        click.echo()
    if result.others:
        _echo_changes(result)
        click.echo()
    for path in result.files:
        click.echo(f"Wrote {click.format_filename(path)}")


def echo_fairness_table(result: geoseg.Evaluation) -> None:
    """The figures that Zhang et al. 2022 report for each method and group."""
    rows = [["method", "group", "mIoU", "std", "worst", "bottom 30%", "top 30%"]]
    for audit in result, *result.others:
        for name, scores in ("overall", audit.overall), *audit.groups.items():
            figures = scores.miou, scores.class_std, scores.worst_class, scores.bottom_30, scores.top_30
            rows.append([audit.prediction, name, *(_figure(figure, 3) for figure in figures)])
    _echo_table(rows)
    click.echo()


def _echo_regions(audit: geoseg.Audit) -> None:
    """Groups and zones are scored on different classes, so they never share a column."""
    counts = ["damaged", "missed", "flagged wrongly"] if audit.overall.buildings else []
    rows = [["", *counts, "score on shared classes" if audit.fairness else "score"]]
    overall = "" if audit.fairness else _score(audit.overall_score, audit.overall)
    if counts or overall:
        rows.append(["all the ground", *_counts(audit.overall), overall])
    for name, group in audit.groups.items():
        if group.was_checked:
            rows.append([name, *_counts(group), _score(audit.group_score(name), group)])
    _echo_table(rows)
    if zones := audit.worst_zones():
        zone_rows = [
            [name, *(_counts(zone) or [_score(zone.ranking_miou, zone)])]
            for name, zone in zones[:_ZONES_SHOWN]
        ]
        click.echo()
        _echo_table([["zone", *(counts or ["score on its own classes"])], *zone_rows])
        rows += zone_rows
    if len(zones) > _ZONES_SHOWN:
        click.echo(f"and {len(zones) - _ZONES_SHOWN} more zones")
    if any(row[-1].endswith("*") for row in rows):
        click.echo("* too little labelled ground to judge")
    if audit.zones_overlap:
        click.echo("The zones overlap, so their rows add up to more than the whole.")
    for inner, outer in audit.nested_groups:
        click.echo(f"The group '{inner}' lies mostly within '{outer}', so the two are not compared.")


def _counts(scores: geoseg.Scores) -> list[str]:
    if (errors := scores.buildings) is None:
        return []
    share = "" if errors.missed_share is None else f" ({errors.missed_share:.0%})"
    return [f"{errors.damaged:,}", f"{errors.missed:,}{share}", f"{errors.flagged_wrongly:,}"]


def _score(score: float | None, scores: geoseg.Scores) -> str:
    return f"{_figure(score)} *" if score is not None and scores.too_little_data else _figure(score)


def _echo_changes(result: geoseg.Evaluation) -> None:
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


def _figure(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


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
