"""`geoseg train`."""

from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options, training_options


@click.command(epilog=options.VECTOR_HELP.replace("zones", "labels"))
@click.argument("data")
@training_options.recipe(defaults.RECIPE, "finetune, rednet-hrud, loveda, damage, ")
@training_options.network
@training_options.own_labels
@training_options.before
@training_options.nodes
@training_options.running
def train(as_json: bool, **settings: Any) -> None:
    """Train or fine-tune a model.

    DATA is a folder with images/ and masks/, a public data set as distributed, or imagery whose labels
    are given by --labels. After an interruption, the same command goes on where it stopped.
    """
    with display.running() as progress:
        training_options.load_libraries(progress)
        result = geoseg.train(progress=progress, **settings)
    training_options.echo_training(result, as_json)
