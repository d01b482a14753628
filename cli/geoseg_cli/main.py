"""The command group."""

import atexit
import gc
import io
import sys
from collections import Counter

import click

import geoseg
from geoseg_cli.adapt import adapt
from geoseg_cli.doctor import doctor
from geoseg_cli.evaluate import evaluate
from geoseg_cli.export import export
from geoseg_cli.info import info
from geoseg_cli.predict import predict
from geoseg_cli.qgis import qgis
from geoseg_cli.regrade import regrade
from geoseg_cli.report import report
from geoseg_cli.train import train
from geoseg_cli.transfer import transfer
from geoseg_cli.vectorize import vectorize


class _Commands(click.Group):
    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Refuse an option that takes one value and got several: click would silently keep the last."""
        name, command, rest = super().resolve_command(context, arguments)
        if command and not context.resilient_parsing:
            own = click.Context(command, context, name, resilient_parsing=True)
            _, _, given = command.make_parser(own).parse_args(list(rest))
            for option, count in Counter(given).items():
                if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                    raise click.UsageError(
                        f"{option.opts[-1]} takes one value, and was given {count} times.", own
                    )
        return name, command, rest


@click.group(
    cls=_Commands,
    commands=[
        predict,
        regrade,
        report,
        vectorize,
        evaluate,
        train,
        adapt,
        transfer,
        export,
        info,
        doctor,
        qgis,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(geoseg.__version__, prog_name="geoseg")
def main() -> None:
    """Map damaged buildings in drone and satellite imagery.

    Start with: geoseg predict scene.tif
    """
    atexit.register(_hasten_exit)
    # By default, Python searches the imported modules for garbage again and again as they load.
    gc.set_threshold(50_000)
    # A zone's name may have letters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _hasten_exit() -> None:
    """Python's last search for garbage among all the imported modules would add a tenth of a second."""
    if "triton" in sys.modules:
        gc.unfreeze()  # this part of torch prints pages of warnings about whatever is not collected
    else:
        gc.freeze()
