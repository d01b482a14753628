"""What the commands that train have in common."""

import gc
import tomllib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options

Command = Callable[..., None]


def _settings(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs:
        try:
            settings |= tomllib.loads(pair)
        except ValueError, RecursionError:
            # A shell strips the quotes from text.
            key, equals, text = pair.partition("=")
            if not equals:
                raise click.BadParameter(f"write KEY=VALUE, not {pair}") from None
            settings[key.strip()] = text.strip()
    return settings


def recipe(default: str, others: str) -> Callable[[Command], Command]:
    return options.together(
        click.option("-o", "--output", required=True, metavar="FOLDER", help="The folder to write."),
        click.option(
            "--recipe",
            default=default,
            metavar="NAME|FILE",
            help=f"{default} (the default), {others}or a .toml file. Options win over it.",
        ),
        click.option("--steps", type=int, metavar="N", help="How many batches to train on."),
        click.option("--batch-size", type=int, metavar="N", help="Patches per step on each device."),
        click.option("--seed", type=int, metavar="N", help="Seeds the weights, patches and augmentation."),
        click.option(
            "--set",
            "settings",
            multiple=True,
            callback=_settings,
            metavar="KEY=VALUE",
            help="Any recipe key.",
        ),
        options.classes,
        options.merge,
        options.where,
    )


network = options.together(
    click.option("--arch", type=click.Choice(defaults.ARCHITECTURES), help="The network.  [default: swift]"),
    click.option("--encoder", metavar="NAME", help="A timm encoder, such as resnet18."),
    click.option("--init", metavar="MODEL", help="Start from this model's weights."),
    click.option(
        "--pretrained/--no-pretrained", default=None, help="Download ImageNet weights.  [default: yes]"
    ),
    click.option(
        "--model-gsd",
        callback=options.metres_or_native,
        metavar="METRES|native",
        help="The resolution to train at.  [default: that of --init, else the images' median]",
    ),
)
own_labels = options.together(
    options.vector("labels", "Polygons, points or a label raster for a raster or a folder of them."),
    options.vector("footprints", "The buildings that points grade.  [default: those that the model finds]"),
    options.class_field,
    options.area,
    click.option(
        "--gsd", type=float, metavar="METRES", help="The pixel size of images with no georeferencing."
    ),
    options.bands,
)
before = click.option("--before", metavar="RASTER", help="Imagery of the same ground from before the event.")
nodes = click.option("--nodes", type=click.IntRange(min=1), default=1, show_default=True, help="Machines.")
running = options.together(
    options.device,
    click.option("--devices", default=1, show_default=True, help="GPUs or CPU processes on each machine."),
    options.overwrite,
    options.reporting,
)


def load_libraries(progress: Callable[[geoseg.Progress], None]) -> None:
    """This takes seconds. A quarter of them would go on searching the new modules for garbage."""
    progress(geoseg.Progress("Loading the libraries", 0, 1))
    gc.disable()
    try:
        import_module("geoseg.workflows.train")
    finally:
        gc.freeze()
        gc.enable()
    progress(geoseg.Progress("Loading the libraries", 1, 1))


def echo_training(result: geoseg.Training | None, as_json: bool) -> None:
    if result is None:
        return
    if as_json:
        display.echo_json(result)
        return
    scale = f"{result.gsd:g} m per pixel" if result.gsd else "the images' own pixel size"
    images = _count(result.training_images, "image")
    if result.target_images:
        images += f" and {result.target_images} unlabelled"
    click.echo(f"Trained on {images} at {scale}: {_count(result.steps, 'step')} in {result.seconds:.0f} s")
    ground = (
        "ground held out from training"
        if result.held_out
        else _count(result.validation_images, "validation image")
    )
    click.echo(
        f"  IoU at step {result.kept_step}, on {ground}"
        + (" in the source:" if result.target_images else ":")
    )
    scores = [*result.iou.items(), ("mean", result.miou)]
    width = max(len(name) for name, _ in scores)
    for name, score in scores:
        click.echo(f"    {name:<{width}}  " + ("absent" if score is None else f"{score:.3f}"))
    if result.initial_miou is not None:
        means = f"{result.initial_miou:.3f} before training and {result.trained_miou or 0:.3f} after"
        click.echo(f"  {'On a sample of that ground, the' if result.sampled else 'The'} mean was {means}.")
        if result.forgotten:
            click.echo(f"  Training made the model forget {' and '.join(result.forgotten)}.")
        click.echo(f"  The {'trained' if result.kept_step else 'starting'} model is kept.")
    click.echo(f"  Wrote {click.format_filename(result.model)}, which predict takes as --model")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
