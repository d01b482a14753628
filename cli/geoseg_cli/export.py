"""`geoseg export`."""

from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options


@click.command()
@click.argument("model", default=defaults.MODEL)
@click.option("-o", "--output", metavar="PATH", help="What to write.  [default: NAME.onnx]")
@click.option(
    "--logits", is_flag=True, help="Leave out the softmax. GeoDeep runs faster so; Deepness needs it."
)
@click.option(
    "--calibrate", metavar="DATA", help="Write a model folder, calibrated for int8 on this labelled data set."
)
@options.overwrite
@options.about_the_model
@options.reporting
def export(model: str, as_json: bool, **settings: Any) -> None:
    """Write a model as an ONNX file for Deepness and GeoDeep, or calibrate it for int8."""
    with display.running():
        path = geoseg.export(model, **settings)
    if as_json:
        display.echo_json({"model" if settings["calibrate"] else "onnx": path})
    else:
        click.echo(f"Wrote {click.format_filename(path)}")
