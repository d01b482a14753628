"""`geoseg info`."""

import textwrap
from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options

_LABELS = {"gsd": "Metres per pixel", "pixel_size_m": "Pixel size (m)", "crs": "CRS", "dtype": "Data type"}
_ONLY_IN_JSON = ("grades", "sample", "estimates", "accuracy", "damaged", "crs", "regrading")
_INDENT = 18


@click.command()
@click.argument("target", default=defaults.MODEL, metavar="[MODEL|RASTER|NAME_damage.gpkg]")
@options.as_json
@options.verbose
def info(target: str, as_json: bool) -> None:
    """Describe a model, a raster or a result.

    With no argument, describes the default model.
    """
    with display.running():
        result = geoseg.info(target)
    if as_json:
        display.echo_json(result)
        return
    fields = dict(vars(result))
    if isinstance(result, geoseg.ModelInfo):
        fields |= vars(fields.pop("card"))
    if isinstance(result, geoseg.RecordInfo):
        fields = {key: value for key, value in fields.items() if key not in _ONLY_IN_JSON}
        fields["totals"] = display.totals_in_words(result)
    for key, value in fields.items():
        if value:
            label = _LABELS.get(key, key.replace("_", " ").capitalize())
            lines = textwrap.wrap(_text(value), 100 - _INDENT, break_long_words=False, break_on_hyphens=False)
            click.echo(label.ljust(_INDENT) + ("\n" + " " * _INDENT).join(lines))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
