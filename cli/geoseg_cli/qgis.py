"""`geoseg qgis`."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import click

import geoseg
from geoseg_cli import display, options


@click.group()
def qgis() -> None:
    """Set up the QGIS plugin."""


@qgis.command()
@click.option(
    "--profile", metavar="NAME|FOLDER", help="A QGIS user profile.  [default: the one QGIS starts with]"
)
@options.as_json
@options.verbose
def install(profile: str | None, as_json: bool) -> None:
    """Install and enable the plugin in QGIS."""
    from geoseg_cli.main import main
    from geoseg_cli.plugin_build import PLUGIN, plugin_files
    from geoseg_cli.qgis_profiles import FLATPAK_HOME, find_profiles, install_plugin
    from geoseg_processing import FLATPAK_ADVICE

    with display.running():
        places = [str(Path(sys.argv[0]).absolute().parent), sysconfig.get_path("scripts")]
        command = shutil.which("geoseg", path=os.pathsep.join(places)) or shutil.which("geoseg")
        if command is None:
            raise geoseg.GeosegError("the geoseg program was not found. Install it as its README says.")
        files = plugin_files(main) | {"command.txt": os.fsencode(Path(command).absolute())}
        folders = [install_plugin(found, PLUGIN, files) for found in find_profiles(profile)]
    if as_json:
        display.echo_json({"plugins": folders, "command": command})
        return
    for folder in folders:
        click.echo(f"Installed {click.format_filename(folder)}")
    if any(folder.is_relative_to(Path.home() / FLATPAK_HOME) for folder in folders):
        click.echo(FLATPAK_ADVICE)
    click.echo("Start QGIS, or restart it. The algorithms are in the Processing Toolbox, under geoseg.")
