"""`geoseg predict`."""

import math
from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options


@click.command(epilog=options.VECTOR_HELP)
@click.argument("rasters", nargs=-1, required=True, metavar="RASTER...")
@options.output_folder
@click.option(
    "--model",
    default=defaults.MODEL,
    show_default=True,
    metavar="NAME|FOLDER|FILE.onnx",
    help="A bundled model, a geoseg or segmentation-models-pytorch folder, or an ONNX segmenter.",
)
@click.option(
    "--before",
    multiple=True,
    metavar="RASTER",
    help="Imagery from before the event, to find the buildings where they stood. Repeat it for more files.",
)
@options.about_buildings
@options.vector("aoi", "Only this area: polygons, or a box in degrees.", "FILE|W,S,E,N")
@click.option("--mosaic", is_flag=True, help="Treat the rasters as one scene, named mosaic.")
@options.gsd
@options.bands
@click.option(
    "--before-bands", callback=options.band_numbers, metavar="3,2,1", help="The same for the before imagery."
)
@click.option("--nodata", type=float, metavar="VALUE", help="The value that stands for no data in all bands.")
@click.option("--crs", metavar="CRS", help="The raster's CRS, if its own is missing or wrong.")
@click.option("--scores", is_flag=True, help="Also write each class's probability, as NAME_scores.tif.")
@options.executing
@options.overwrite
@options.about_the_model
@options.reporting
def predict(rasters: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Map buildings and their damage in imagery.

    For each RASTER (a file, a URL or a folder of files) it writes NAME_classes.tif (a class map),
    NAME_damage.gpkg (building polygons with damage grades) and NAME_report.html.
    """
    failures = []
    with display.running() as progress:
        try:
            results = geoseg.predict(rasters, progress=progress, **settings)
        except geoseg.BatchError as error:
            results, failures = error.results, error.failures
    if as_json:
        failed = [{"raster": raster, "error": str(error)} for raster, error in failures]
        display.echo_json({"results": results, "failures": failed})
    elif results:
        for result in results:
            _echo_summary(result)
        if results[0].model_limits:
            click.echo(f"Note: {results[0].model_limits}")
    if failures:
        display.fail([error for _, error in failures])


def _echo_summary(result: geoseg.Prediction) -> None:
    scale = "its own pixel size" if result.assessed_gsd is None else f"{result.assessed_gsd:.3g} m per pixel"
    if result.assessed_gsd != result.input_gsd:
        scale += f" (the imagery is {result.input_gsd:.3g} m)"
    click.echo(f"{click.format_filename(result.raster)}")
    engine = f"{result.device} ({result.precision})"
    click.echo(f"  Assessed at {scale} by {result.model} on {engine}, in {result.seconds:.1f} s")
    if result.stretch:
        click.echo("  Values from {:g} to {:g} were scaled to 8 bits".format(*result.stretch))
    if result.before:
        click.echo(f"  Compared with {_before_summary(result)}")
    if result.nodata_share >= 0.0005:
        click.echo(f"  No data in {result.nodata_share:.1%} of the raster")
    display.echo_buildings(result)
    verb = "Kept" if result.skipped else "Wrote"
    for path in filter(
        None, (result.class_map, result.scores, result.buildings, *result.exports, result.report)
    ):
        click.echo(f"  {verb} {click.format_filename(path)}")


def _before_summary(result: geoseg.Prediction) -> str:
    count = len(result.before)
    name = click.format_filename(result.before[0]) if count == 1 else f"{count} before images"
    if result.before_shift_m is None:
        return name
    return f"{name}, which lay {math.hypot(*result.before_shift_m):.1f} m off"
