"""`geoseg export`."""

from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options


@click.command()
@click.argument("model", default=defaults.MODEL)
@click.option("-o", "--output", metavar="FILE.onnx", help="The file to write.  [default: NAME.onnx]")
@click.option(
    "--logits", is_flag=True, help="Leave out the softmax. GeoDeep runs faster so; Deepness needs it."
)
@options.overwrite
@options.about_the_model
@options.reporting
def export(model: str, as_json: bool, **settings: Any) -> None:
    """Write a model as an ONNX file for Deepness and GeoDeep."""
    with display.running():
        path = geoseg.export(model, **settings)
    if as_json:
        display.echo_json({"onnx": path})
    else:
        click.echo(f"Wrote {click.format_filename(path)}")
