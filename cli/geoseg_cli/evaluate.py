"""`geoseg evaluate`."""

from typing import Any

import click

import geoseg
from geoseg_cli import audit_display, display, options


@click.command(epilog=options.VECTOR_HELP)
@click.argument("predictions", nargs=-1, required=True, metavar="PREDICTION...")
@click.argument("truth")
@options.vector_details("truth")
@options.output_folder
@options.zones
@click.option(
    "--group-by", metavar="FIELD", help="A field of the zones or, without zones, a column of the table."
)
@click.option(
    "--table", metavar="FILE.csv", help="A row per image, by name.  [default: the truth's tiles.csv]"
)
@options.where
@options.classes
@options.merge
@options.class_field
@options.area
@options.gsd
@options.min_area
@click.option(
    "--block-size", type=float, metavar="METRES", help="The side of the squares that intervals resample."
)
@options.executing
@options.overwrite
@options.reporting
def evaluate(as_json: bool, **settings: Any) -> None:
    """Audit where and for whom a map is wrong.

    PREDICTION is a class map, a folder of them, or a model. Several are compared side by side.
    TRUTH is a label raster, polygons with a class field, a folder of either, or a data set.
    """
    with display.running() as progress:
        result = geoseg.evaluate(progress=progress, **settings)
    if as_json:
        display.echo_json(result)
    else:
        audit_display.echo_evaluation(result)
