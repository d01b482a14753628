"""`geoseg vectorize`."""

from typing import Any

import click

import geoseg
from geoseg_cli import display, options


@click.command(epilog=options.VECTOR_HELP)
@click.argument("class_map", metavar="CLASSES.tif")
@click.option("-o", "--output", metavar="FILE", help="The GeoPackage to write.  [default: NAME_damage.gpkg]")
@options.about_buildings
@options.classes
@options.gsd
@options.overwrite
@options.reporting
def vectorize(class_map: str, as_json: bool, **settings: Any) -> None:
    """Turn a class map into graded building polygons."""
    with display.running() as progress:
        result = geoseg.vectorize(class_map, progress=progress, **settings)
    if as_json:
        display.echo_json(result)
        return
    click.echo(click.format_filename(result.class_map))
    display.echo_buildings(result)
    for path in result.buildings, *result.exports:
        click.echo(f"  Wrote {click.format_filename(path)}")
