"""The command group."""

import atexit
import gc

import click

import geoseg
from geoseg_cli.adapt import adapt
from geoseg_cli.doctor import doctor
from geoseg_cli.evaluate import evaluate
from geoseg_cli.export import export
from geoseg_cli.info import info
from geoseg_cli.predict import predict
from geoseg_cli.qgis import qgis
from geoseg_cli.report import report
from geoseg_cli.train import train
from geoseg_cli.transfer import transfer
from geoseg_cli.vectorize import vectorize


@click.group(
    commands=[predict, report, vectorize, evaluate, train, adapt, transfer, export, info, doctor, qgis],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(geoseg.__version__, prog_name="geoseg")
def main() -> None:
    """Map damaged buildings in drone and satellite imagery.

    Start with: geoseg predict scene.tif
    """
    # Python's last search for garbage among all the imported modules would add a tenth of a second.
    atexit.register(gc.freeze)
