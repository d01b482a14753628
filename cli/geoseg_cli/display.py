"""What commands show: results on stdout; progress, notes and errors on stderr."""

import dataclasses
import json
import logging
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import click

import geoseg
from geoseg_cli.progress import JsonNotes, bar, json_lines

if TYPE_CHECKING:
    from geoseg.workflows.progress import ProgressCallback

SETTINGS = "geoseg"
_ZONES_SHOWN = 5
_INTERRUPTED = 130


def _setting(name: str) -> Any:
    return click.get_current_context().meta.get(f"{SETTINGS}.{name}")


def _echo_error(text: str) -> None:
    if _setting("progress") == "json":
        click.echo(json.dumps({"error": text}), err=True)
    else:
        click.echo(f"Error: {click.format_filename(text)}", err=True)


def fail(errors: Sequence[Exception]) -> NoReturn:
    for error in errors:
        if _setting("verbose"):
            traceback.print_exception(error)
        if isinstance(error, geoseg.GeosegError | OSError):
            _echo_error(str(error))
        elif isinstance(error, MemoryError):
            _echo_error(
                "the computer ran out of memory. Close other programs, and run the same command again."
            )
        else:
            _echo_error(f"unexpected {type(error).__name__}: {error}. --verbose shows where it came from.")
    sys.exit(2 if all(isinstance(error, geoseg.InputError) for error in errors) else 1)


@contextmanager
def running() -> Iterator[ProgressCallback]:
    """Show the library's notes and progress, and turn its errors into messages and exit codes."""
    as_json, quiet = _setting("progress") == "json", bool(_setting("quiet"))
    logger, handler = logging.getLogger("geoseg"), logging.StreamHandler()
    if as_json:
        handler.setFormatter(JsonNotes())
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    # A polite kill then cleans up as Ctrl-C does.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            warnings.catch_warnings(action=None if _setting("verbose") else "ignore"),
            (json_lines if as_json else bar)() as show,
        ):
            yield (lambda _: None) if quiet else show
    except KeyboardInterrupt:
        _echo_error(
            "interrupted. Earlier results are intact, and the same command goes on from any work saved.",
        )
        sys.exit(_INTERRUPTED)
    except Exception as error:
        fail([error])
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        logger.removeHandler(handler)


def echo_json(result: Any) -> None:
    def plain(value: Any) -> Any:
        return vars(value) if dataclasses.is_dataclass(value) else str(value)

    click.echo(json.dumps(result, default=plain))


def echo_buildings(result: geoseg.Report) -> None:
    if not result.counts:
        return
    kind = "Buildings detected" if result.unmatched is None else "Footprints"
    click.echo(f"  {kind}: {sum(result.counts.values()):,}")
    width = max(map(len, result.counts))
    for grade, count in result.counts.items():
        click.echo(f"    {grade:<{width}} {count:>7,}")
    if result.no_imagery:
        click.echo(f"  Footprints with no imagery, in none of these counts: {result.no_imagery:,}")
    if result.unmatched is not None:
        click.echo(f"  Detected buildings that match no footprint: {sum(result.unmatched.values()):,}")
    zones = [(name, zone) for name, zone in result.zones.items() if zone.damaged]
    for name, zone in sorted(zones, key=lambda entry: -(entry[1].damaged or 0))[:_ZONES_SHOWN]:
        click.echo(f"  {name}: {zone.damaged:,} damaged of {zone.assessed:,} assessed")
    click.echo(f"  {totals_in_words(result)}")


def totals_in_words(result: geoseg.Report | geoseg.RecordInfo) -> str:
    """How far the counts have been checked, and the next step."""
    sample = result.sample
    if result.estimates is None:
        if not sum(result.counts.values()):
            return "There is no building to review."
        done = f"{sample.size} of the {sample.needed} reviews that an estimate needs are done"
        return (
            f"These counts are unchecked{f': {done}' if sample.size else ''}. Next, review a sample in QGIS "
            "(Review buildings, in the toolbar), then run geoseg report on the GeoPackage."
        )
    name = "damaged" if "damaged" in result.estimates else next(iter(result.estimates))
    total, (low, high) = result.estimates[name]["total"], result.estimates[name]["interval"]
    words = f"Estimated {name}: {total:,} (95% interval {low:,} to {high:,}), from {sample.size:,} reviews."
    return (
        f"{words} About {sample.more_to_halve:,} more would halve the interval."
        if sample.more_to_halve
        else words
    )


def echo_report(result: geoseg.Report) -> None:
    click.echo(click.format_filename(str(result.buildings)))
    echo_buildings(result)
    for path in filter(None, (*result.exports, result.report)):
        click.echo(f"  Wrote {click.format_filename(path)}")
