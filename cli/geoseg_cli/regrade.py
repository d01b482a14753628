"""`geoseg regrade`."""

from typing import Any

import click

import geoseg
from geoseg_cli import display, options


@click.command()
@click.argument("record", metavar="NAME_damage.gpkg")
@click.option(
    "--imagery",
    multiple=True,
    metavar="RASTER",
    help="The after image, if the record no longer finds it. Repeat it for the files of a mosaic.",
)
@options.gsd
@options.bands
@click.option("--model", help="The model that looks at the buildings, if not the one that mapped them.")
@options.reporting
def regrade(record: str, as_json: bool, **settings: Any) -> None:
    """Learn from your reviews, grade the other buildings again, and report.

    The model's grades stay unless cross-validation on your reviews shows that the new ones are better.
    Grades that a person set never change.
    """
    with display.running() as progress:
        result = geoseg.regrade(record, progress=progress, **settings)
    if as_json:
        display.echo_json(result)
    else:
        click.echo(_outcome(result))
        display.echo_report(result)


def _outcome(result: geoseg.Regraded) -> str:
    regrading, trial = result.regrading, result.regrading.trial
    if trial is None:
        return (
            f"The model's grades stay: regrade needs {result.sample.needed} buildings graded in the "
            "order of the review queue, to check that it does better."
        )
    old, new = trial.model, trial.classifier
    scores = f"share with the right grade {new.same_grade:.2f} (model: {old.same_grade:.2f})"
    if old.damaged_f1 is not None:
        scores = f"F1 for damaged {new.damaged_f1:.2f} (model: {old.damaged_f1:.2f}), {scores}"
    verdict = (
        f"Learned from {regrading.reviews:,} reviews. {regrading.changed:,} buildings have a new grade."
        if regrading.applied
        else f"The model's grades stay: what {regrading.reviews:,} reviews teach is not clearly better."
    )
    return f"{verdict}\nCross-validated: {scores}."
