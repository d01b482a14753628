"""Audits as compact tables for the terminal."""

import unicodedata
from collections.abc import Sequence

import click

import geoseg

_ZONES_SHOWN = 10


def echo_evaluation(result: "geoseg.Evaluation") -> None:
    audits = [result, *result.others]
    for audit in audits:
        zones = [
            (name, zone)
            for name, zone in audit.zones.items()
            if zone.pixels or (zone.buildings and zone.buildings.damaged)
        ]
        zones.sort(key=lambda entry: (entry[1].too_little_data, entry[1].miou or 0))
        groups = [(name, group) for name, group in audit.groups.items() if group.nodata_share is not None]
        regions = [
            ("overall", audit.overall),
            *groups,
            *((f"  {name}", zone) for name, zone in zones[:_ZONES_SHOWN]),
        ]
        header = [audit.prediction, "mIoU (95%)", "std", "worst", "low 30%", "top 30%"]
        header += ["missed", "wrong flags"] if audit.overall.buildings else []
        _echo_table([header, *(_row(*region) for region in regions)])
        if len(zones) > _ZONES_SHOWN:
            click.echo(f"  and {len(zones) - _ZONES_SHOWN} more zones")
        if any(scores.too_little_data for _, scores in regions):
            click.echo("* too little labelled ground to judge")
        click.echo("IoU: " + ", ".join(f"{name} {_figure(iou)}" for name, iou in audit.overall.iou.items()))
        if gap := audit.fairness:
            click.echo(f"Gap, {gap.best_group} less {gap.worst_group}: {_figure(gap.gap, gap.gap_interval)}")
        click.echo(audit.finding + "\n")
    if result.others:
        groups_shown = list(result.groups) if result.fairness else []
        rows = [
            [f"change from {result.prediction}", "mIoU (95%)", *groups_shown, *["gap"] * bool(groups_shown)]
        ]
        for other in result.others:
            assert other.difference is not None
            changes = [other.difference.miou, *(other.difference.groups[name] for name in groups_shown)]
            changes += [other.difference.gap] if groups_shown else []
            rows.append(
                [other.prediction, *(_figure(c.value, c.interval, "+") if c else "-" for c in changes)]
            )
        _echo_table(rows)
        click.echo()
    for path in result.files:
        click.echo(f"Wrote {click.format_filename(path)}")


def _row(name: str, scores: "geoseg.Scores") -> list[str]:
    spread = scores.class_std, scores.worst_class, scores.bottom_30, scores.top_30
    row = [
        name + " *" * scores.too_little_data,
        _figure(scores.miou, scores.miou_interval),
        *map(_figure, spread),
    ]
    errors = scores.buildings
    return [*row, f"{errors.missed} of {errors.damaged}", str(errors.flagged_wrongly)] if errors else row


def _figure(value: float | None, interval: tuple[float, float] | None = None, sign: str = "") -> str:
    text = "-" if value is None else f"{value:{sign}.3f}"
    return f"{text} ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else text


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
