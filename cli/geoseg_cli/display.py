"""What commands show: results on stdout; progress, notes and errors on stderr."""

import dataclasses
import json
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import click

import geoseg

if TYPE_CHECKING:
    from geoseg.workflows.progress import ProgressCallback

_ZONES_SHOWN = 5


def fail(errors: Sequence[geoseg.GeosegError]) -> NoReturn:
    for error in errors:
        click.echo(f"Error: {error}", err=True)
    sys.exit(2 if all(isinstance(error, geoseg.InputError) for error in errors) else 1)


@contextmanager
def running(quiet: bool = False) -> Iterator["ProgressCallback"]:
    """Show the library's notes and progress, and turn its errors into messages and exit codes."""
    from tqdm import tqdm

    bars: list[Any] = []

    def show(progress: "geoseg.Progress") -> None:
        if bars and (bars[0].total != progress.total or bars[0].n > progress.done):
            bars.pop().close()
        if not bars:
            layout = "{percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left  {desc}"
            # In a log file, each redraw stays.
            interval = 0.1 if sys.stderr.isatty() else 10
            bars.append(
                tqdm(
                    total=progress.total,
                    initial=progress.done,
                    bar_format=layout,
                    mininterval=interval,
                    disable=quiet,
                )
            )
        bars[0].set_description_str(click.format_filename(progress.task[-60:]), refresh=False)
        bars[0].update(progress.done - bars[0].n)

    logger, handler = logging.getLogger("geoseg"), logging.StreamHandler()
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    # A polite kill then cleans up as Ctrl-C does.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            yield show
        finally:
            signal.signal(signal.SIGTERM, on_terminate)
            logger.removeHandler(handler)
            for bar in bars:
                bar.close()
    except geoseg.GeosegError as error:
        fail([error])


def echo_json(result: Any) -> None:
    def plain(value: Any) -> Any:
        return vars(value) if dataclasses.is_dataclass(value) else str(value)

    click.echo(json.dumps(result, default=plain))


def echo_buildings(result: "geoseg.Prediction | geoseg.Vectorization") -> None:
    if not result.counts:
        return
    kind = "Buildings detected" if result.unmatched is None else "Footprints"
    click.echo(f"  {kind}: {sum(result.counts.values()):,}")
    width = max(map(len, result.counts))
    for grade, count in result.counts.items():
        click.echo(f"    {grade:<{width}} {count:>7,}")
    if result.unmatched is not None:
        click.echo(f"  Detected buildings that match no footprint: {sum(result.unmatched.values()):,}")
    zones = [(name, zone) for name, zone in result.zones.items() if zone.damaged]
    for name, zone in sorted(zones, key=lambda entry: -(entry[1].damaged or 0))[:_ZONES_SHOWN]:
        click.echo(f"  {name}: {zone.damaged:,} damaged of {zone.assessed:,} assessed")
