"""`geoseg transfer`."""

from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg_cli import audit_display, display, training_options


@click.command()
@click.argument("data")
@click.option(
    "--task",
    required=True,
    type=click.Choice(defaults.TASKS, case_sensitive=False),
    help="a: within the same districts. b: across districts. c: from one group to the other, and back.",
)
@click.option(
    "--group-by", metavar="FIELD", help="The tiles.csv column of groups.  [default: urban and rural]"
)
@click.option(
    "--district", metavar="FIELD", help="Task b: the column of districts.  [default: LoveDA's splits]"
)
@click.option(
    "--target", multiple=True, metavar="DISTRICT", help="Task b: a district to map. May be repeated."
)
@training_options.recipe(defaults.TRANSFER_RECIPE, "loveda, loveda-transfer, ")
@training_options.network
@training_options.own_labels
@training_options.before
@training_options.running
def transfer(as_json: bool, **settings: Any) -> None:
    """Measure whether adaptation widens the gap between groups.

    Runs a task of Zhang et al. 2022 on DATA, which is LoveDA or any data set with groups: it trains with
    no adaptation, with CBST and with IAST, and audits the three on the target.
    """
    with display.running() as progress:
        training_options.load_libraries(progress)
        results = geoseg.transfer(progress=progress, **settings)
    if as_json:
        display.echo_json(results)
        return
    for setting, result in results.items():
        click.echo(f"== {setting}")
        audit_display.echo_fairness_table(result)
        audit_display.echo_evaluation(result)
