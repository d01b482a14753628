"""`geoseg report`."""

from typing import Any

import click

import geoseg
from geoseg_cli import display, options


@click.command(epilog=options.VECTOR_HELP)
@click.argument("record", metavar="NAME_damage.gpkg")
@options.about_the_report
@options.reporting
def report(record: str, as_json: bool, **settings: Any) -> None:
    """Count a result again, with your reviews and edits.

    Rewrites the zones' counts, the exports and NAME_report.html. Options that are left out stay as they were.
    """
    with display.running():
        result = geoseg.report(record, **settings)
    if as_json:
        display.echo_json(result)
    else:
        display.echo_report(result)
