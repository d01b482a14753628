"""`geoseg doctor`."""

import sys

import click

import geoseg
from geoseg_cli import display, options


@click.command()
@options.as_json
@options.verbose
def doctor(as_json: bool) -> None:
    """Check the installation, and say which device is used and why."""
    with display.running():
        result = geoseg.doctor()
    if as_json:
        display.echo_json(result)
    else:
        facts = {
            "Installed in": result.python,
            "System": result.system,
            "Device": f"{result.device} ({result.precision})" if result.precision else result.device,
            "GPU": result.gpu,
        }
        for name, value in (result.versions | facts).items():
            click.echo(f"{name:<14}{value}")
        click.echo("\n".join(f"Problem: {problem}" for problem in result.problems) or "No problems found.")
    sys.exit(bool(result.problems))
