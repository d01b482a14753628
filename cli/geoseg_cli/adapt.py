"""`geoseg adapt`."""

from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options, training_options


@click.command(epilog=options.VECTOR_HELP.replace("zones", "labels"))
@click.argument("model")
@click.option("--source", required=True, metavar="DATA", help="Labelled data, as train takes it.")
@click.option("--target", required=True, metavar="IMAGERY", help="A raster, a folder of them, or a data set.")
@click.option(
    "--target-where",
    multiple=True,
    callback=options.conditions,
    metavar="FIELD=A,B",
    help="--where, for the target.",
)
@click.option(
    "--method", type=click.Choice(defaults.METHODS), help="The self-training method.  [default: cbst]"
)
@training_options.recipe(defaults.ADAPT_RECIPE, "")
@training_options.own_labels
@training_options.nodes
@training_options.running
def adapt(as_json: bool, **settings: Any) -> None:
    """Adapt a model to unlabelled imagery by self-training.

    MODEL goes on training on the source, and on its own confident answers for the target. The target's
    labels are never read. Check the result with evaluate: adaptation can also do harm.
    """
    with display.running() as progress:
        training_options.load_libraries(progress)
        result = geoseg.adapt(progress=progress, **settings)
    training_options.echo_training(result, as_json)
