"""`geoseg evaluate`."""

from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import audit_display, display, options


@click.command(epilog=options.VECTOR_HELP)
@click.argument("predictions", nargs=-1, required=True, metavar="PREDICTION...")
@click.argument("truth")
@options.vector_details("truth")
@options.output_folder
@options.zones
@click.option("--zones-where", multiple=True, metavar="FIELD=A,B", help="Only zones with these values.")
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
@options.bands
@click.option(
    "--before/--no-before",
    default=True,
    help="Give a model the data set's before images, where it has any.  [default: yes]",
)
@click.option(
    "--min-area",
    type=float,
    metavar="M2",
    help=f"Leave out smaller buildings.  [default: {defaults.MIN_AREA_M2:g}; a record keeps its own]",
)
@click.option(
    "--block-size", type=float, metavar="METRES", help="The side of the squares that intervals resample."
)
@options.executing
@options.overwrite
@options.reporting
def evaluate(as_json: bool, **settings: Any) -> None:
    """Audit where and for whom a map is wrong.

    PREDICTION is a NAME_damage.gpkg, a class map, a folder of them, or a model. Several are compared
    side by side. TRUTH is a label raster, polygons or points with a class field,
    a folder of either, or a data set.
    """
    with display.running() as progress:
        result = geoseg.evaluate(progress=progress, **settings)
    if as_json:
        display.echo_json(result)
    else:
        audit_display.echo_evaluation(result)
