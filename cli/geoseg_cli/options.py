"""Options that several commands share."""

from collections.abc import Callable

import click

from geoseg import defaults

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
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")


def band_numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give band numbers joined by commas, such as 3,2,1") from None


bands = click.option("--bands", callback=band_numbers, metavar="3,2,1", help="The red, green and blue bands.")
device = click.option(
    "--device", type=click.Choice(defaults.DEVICES), default="auto", show_default=True, help="Where to run."
)


def metres_or_native(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> float | str | None:
    try:
        return text if text in (None, "native") else float(str(text))
    except ValueError:
        raise click.BadParameter("give metres per pixel, or native") from None


def about_the_model(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say what a model from another tool leaves unsaid."""
    model_gsd = click.option(
        "--model-gsd",
        callback=metres_or_native,
        metavar="METRES|native",
        help="The pixel size the model was trained at, if it does not say.",
    )
    normalise = click.option(
        "--normalise",
        "--normalize",
        metavar="KIND",
        help="Its input scaling, if it does not say: imagenet, 0..1, -1..1, 0..255 or MEANS/DEVIATIONS.",
    )
    window = click.option(
        "--window", type=int, metavar="PIXELS", help="Window size, in place of the model's own."
    )
    return classes(model_gsd(normalise(window(command))))
