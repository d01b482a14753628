"""`geoseg train`."""

import tomllib
from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import display, options


def _settings(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs:
        try:
            settings |= tomllib.loads(pair)
        except tomllib.TOMLDecodeError:
            # A shell strips the quotes from text.
            key, equals, text = pair.partition("=")
            if not equals:
                raise click.BadParameter(f"write KEY=VALUE, not {pair}") from None
            settings[key.strip()] = text.strip()
    return settings


@click.command()
@click.argument("data")
@click.option("-o", "--output", required=True, metavar="FOLDER", help="The model folder to write.")
@click.option(
    "--recipe",
    default=defaults.RECIPE,
    show_default=True,
    metavar="NAME|FILE",
    help="modern, finetune, rednet-hrud, loveda, damage, or a .toml file. The options below win over it.",
)
@click.option("--arch", type=click.Choice(defaults.ARCHITECTURES), help="The network.  [default: swift]")
@click.option(
    "--encoder", metavar="NAME", help="A timm or segmentation-models-pytorch encoder, such as resnet18."
)
@click.option("--init", metavar="MODEL", help="Start from this model's weights.")
@click.option("--pretrained/--no-pretrained", default=None, help="Download ImageNet weights.  [default: yes]")
@click.option("--steps", type=int, metavar="N", help="How many batches to train on.")
@click.option("--batch-size", type=int, metavar="N", help="Patches per step on each device.")
@click.option("--seed", type=int, metavar="N", help="Seeds the weights, the patches and the augmentation.")
@click.option(
    "--set", "settings", multiple=True, callback=_settings, metavar="KEY=VALUE", help="Any recipe key."
)
@click.option(
    "--labels", metavar="FILE", help="Polygons or a label raster, when DATA is a raster or a folder of them."
)
@click.option("--class-field", metavar="FIELD", help="The polygons' field that holds the class.")
@click.option("--area", metavar="FILE", help="Polygons of the ground that was labelled completely.")
@options.classes
@click.option("--merge", metavar="SCHEME", help="Merge the labels' classes into this scheme, such as hrud.")
@click.option(
    "--gsd", type=float, metavar="METRES", help="The pixel size of images that have no georeferencing."
)
@click.option(
    "--model-gsd",
    callback=options.metres_or_native,
    metavar="METRES|native",
    help="The resolution to train at.  [default: that of --init, else the images' median]",
)
@options.bands
@options.device
@click.option("--devices", default=1, show_default=True, help="GPUs or CPU processes on each machine.")
@click.option("--nodes", type=click.IntRange(min=1), default=1, show_default=True, help="Machines.")
@options.overwrite
@options.as_json
@options.quiet
def train(data: str, as_json: bool, quiet: bool, **settings: Any) -> None:
    """Train or fine-tune a model.

    DATA is a folder with images/ and masks/, a public data set as distributed, or imagery whose labels
    are given by --labels. After an interruption, the same command goes on where it stopped.
    """
    with display.running(quiet) as progress:
        result = geoseg.train(data, progress=progress, **settings)
    if result is None:
        return
    if as_json:
        display.echo_json(result)
        return
    scale = f"{result.gsd:g} m per pixel" if result.gsd else "the images' own pixel size"
    effort = f"{result.steps} steps in {result.seconds:.0f} s"
    click.echo(f"Trained on {result.training_images} images at {scale}: {effort}")
    ground = (
        "ground held out from training"
        if result.held_out
        else f"{result.validation_images} validation images"
    )
    click.echo(f"  IoU at step {result.kept_step}, on {ground}:")
    scores = [*result.iou.items(), ("mean", result.miou)]
    if result.initial_miou is not None:
        scores.append(("mean before training", result.initial_miou))
    width = max(len(name) for name, _ in scores)
    for name, score in scores:
        click.echo(f"    {name:<{width}}  " + ("absent" if score is None else f"{score:.3f}"))
    if result.kept_step == 0:
        click.echo("  Training did not improve on the initial model, so its weights were kept.")
    click.echo(f"  Wrote {click.format_filename(result.model)}, which predict takes as --model")
