"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


gsd = click.option(
    "--gsd",
    type=float,
    metavar="METRES",
    help="The raster's pixel size on the ground, if its georeferencing is missing or wrong.",
)
min_area = click.option(
    "--min-area",
    type=float,
    default=defaults.MIN_AREA_M2,
    show_default=True,
    metavar="M2",
    help="Drop buildings smaller than this many square metres.",
)
classes = click.option(
    "--classes",
    metavar="SCHEME",
    help="The classes, if the file does not name them: xbd, a .toml file, or names joined by commas.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that already exist.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def band_numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give band numbers joined by commas, such as 3,2,1") from None


bands = click.option("--bands", callback=band_numbers, metavar="3,2,1", help="The red, green and blue bands.")
device = click.option(
    "--device", type=click.Choice(defaults.DEVICES), default="auto", show_default=True, help="Where to run."
)

executing = together(
    device,
    click.option(
        "--precision",
        type=click.Choice(defaults.PRECISIONS),
        default="auto",
        show_default=True,
        help="auto takes the fastest numbers that suit the model. float32 is alike on all processors.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://head:8786."),
)


def metres_or_native(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> float | str | None:
    try:
        return text if text in (None, "native") else float(str(text))
    except ValueError:
        raise click.BadParameter("give metres per pixel, or native") from None


def conditions(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for field, equals, values in (text.partition("=") for text in texts):
        if not equals:
            raise click.BadParameter("write FIELD=VALUE, such as event=palu-tsunami")
        wanted.setdefault(field.strip(), []).extend(value.strip() for value in values.split(","))
    return wanted


def _for_display(context: click.Context, option: click.Parameter, value: object) -> None:
    context.meta[f"{display.SETTINGS}.{option.name}"] = value


verbose = click.option(
    "--verbose", is_flag=True, expose_value=False, callback=_for_display, help="Show an error's traceback."
)
reporting = together(
    as_json,
    click.option(
        "-q", "--quiet", is_flag=True, expose_value=False, callback=_for_display, help="Show no progress."
    ),
    click.option(
        "--progress",
        type=click.Choice(["bar", "json"]),
        default="bar",
        envvar="GEOSEG_PROGRESS",
        expose_value=False,
        callback=_for_display,
        help="json writes progress, notes and errors to stderr as one object per line.",
    ),
    verbose,
)
VECTOR_HELP = """\b
For any file of polygons, such as --zones, these say what it does not:
  --zones-layer NAME  --zones-crs EPSG:4326  --zones-encoding cp1252"""


def vector_details(name: str) -> Callable[[Any], Any]:
    """`--NAME-layer`, `--NAME-crs` and `--NAME-encoding`, which make the parameter `name` a VectorFile."""
    details = "layer", "crs", "encoding"

    def merge(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def merged(**settings: Any) -> None:
            said = {detail: settings.pop(f"{name}_{detail}") for detail in details}
            if any(said.values()):
                if not settings[name]:
                    raise click.UsageError(
                        f"--{name}-layer, -crs and -encoding describe --{name}, so give that too"
                    )
                given = settings[name]
                if isinstance(given, tuple):
                    settings[name] = [geoseg.VectorFile(path, **said) for path in given]
                else:
                    settings[name] = geoseg.VectorFile(given, **said)
            command(**settings)

        return merged

    return together(*(click.option(f"--{name}-{detail}", hidden=True) for detail in details), merge)


def vector(name: str, help: str, metavar: str = "FILE", multiple: bool = False) -> Callable[[Any], Any]:
    return together(
        click.option(f"--{name}", metavar=metavar, multiple=multiple, help=help), vector_details(name)
    )


output_folder = click.option(
    "-o", "--output", default=".", metavar="DIR", help="Folder for the outputs.  [default: here]"
)
where = click.option(
    "--where",
    multiple=True,
    callback=conditions,
    metavar="FIELD=A,B",
    help="Only images with these values in the table.",
)
merge = click.option(
    "--merge", metavar="SCHEME", help="Merge the classes into this scheme, such as destroyed-or-not."
)
class_field = click.option(
    "--class-field", metavar="FIELD", help="The label polygons' field that holds the class."
)
area = vector("area", "Polygons of the ground that was labelled completely.")

# What a model from another tool leaves unsaid.
about_the_model = together(
    classes,
    click.option(
        "--model-gsd",
        callback=metres_or_native,
        metavar="METRES|native",
        help="The pixel size the model was trained at, if it does not say.",
    ),
    click.option(
        "--normalise",
        "--normalize",
        metavar="KIND",
        help="Its input scaling, if it does not say: imagenet, 0..1, -1..1, 0..255 or MEANS/DEVIATIONS.",
    ),
    click.option("--window", type=int, metavar="PIXELS", help="Window size, in place of the model's own."),
)

zones = together(
    vector("zones", "Polygons of districts or other areas."),
    click.option("--zone-id", metavar="FIELD", help="The zones' field that names them.  [default: name]"),
)
about_the_report = together(
    zones,
    click.option("--zones-where", multiple=True, metavar="FIELD=A,B", help="Only zones with these values."),
    click.option(
        "--group-by",
        metavar="FIELD",
        help="A field of the zones. Gives totals and accuracy for each of its values.",
    ),
    click.option(
        "--export",
        multiple=True,
        metavar="FORMATS",
        help="Also write the layers as geojson, fgb, kml, csv, or all.",
    ),
    click.option("--title", metavar="TEXT", help="The report's title."),
    click.option("--date", metavar="TEXT", help="The imagery's date.  [default: from its tags]"),
    click.option("--before-date", metavar="TEXT", help="The before image's date."),
    click.option("--credit", metavar="TEXT", help="Whose imagery it is, for the report."),
)
about_buildings = together(
    vector(
        "footprints",
        "Grade these buildings, and not just those detected. Repeat for more files.",
        multiple=True,
    ),
    about_the_report,
    min_area,
    click.option("--split/--no-split", default=True, help="Split touching buildings.  [default: yes]"),
    click.option("--square/--no-square", default=True, help="Square the detected outlines.  [default: yes]"),
    click.option(
        "--align/--no-align", default=True, help="Find how far footprints sit off the roofs.  [default: yes]"
    ),
)
