"""Each fault ends with a message, with earlier results intact."""

import subprocess
import sys
from pathlib import Path

import pytest
import shapely
from click.testing import CliRunner

import geoseg
from geoseg_cli.main import main
from tests.audit_data import write_zones
from tests.helpers import SAMPLE, blobs, files_here, run, write_raster, write_village

LIMITED = """
import resource, signal, sys
from geoseg_cli.main import main
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
main(sys.argv[2:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [100, 20_000, 90_000])
def test_a_disk_that_fills_up(room, colour_model):
    write_raster("a.tif", blobs((400, 400), 0))
    geoseg.predict("a.tif", model=colour_model)
    earlier = {name: Path(name).read_bytes() for name in files_here()}
    command = [
        sys.executable,
        "-c",
        LIMITED,
        str(room),
        "predict",
        "a.tif",
        "--overwrite",
        "--model",
        colour_model,
    ]
    failed = subprocess.run(command, capture_output=True, text=True)
    assert failed.returncode == 1 and "cannot write" in failed.stderr and "Traceback" not in failed.stderr
    assert {name: Path(name).read_bytes() for name in files_here() if "geoseg-work" not in name} == earlier


def test_a_folder_that_cannot_be_made(colour_model):
    Path("file").touch()
    result = run("predict", write_village(), "-o", "file/out", "--model", colour_model)
    assert result.exit_code == 1 and f"cannot write {Path('file/out')}" in result.stderr


def test_a_computer_out_of_memory_is_no_unexpected_error(monkeypatch):
    monkeypatch.setattr(geoseg, "predict", lambda *_, **__: bytes(2**62))
    result = run("predict", SAMPLE / "town.tif")
    assert result.exit_code == 1 and "ran out of memory" in result.stderr


def test_only_verbose_shows_a_traceback(monkeypatch):
    monkeypatch.setattr(geoseg, "predict", lambda *_, **__: 1 / 0)
    plain, verbose = (run("predict", SAMPLE / "town.tif", *flags) for flags in ([], ["--verbose"]))
    assert plain.exit_code == 1 and "ZeroDivisionError" in plain.stderr
    assert "Traceback" not in plain.stderr and "Traceback" in verbose.stderr


@pytest.mark.parametrize("option", ["--zones", "--aoi", "--model", "-o"])
def test_a_second_value_never_replaces_the_first(option):
    result = run("predict", "a.tif", option, "one", option, "two")
    assert result.exit_code == 2 and "takes one value, and was given 2 times" in result.stderr


def test_a_name_that_the_terminal_cannot_show(colour_model):
    zones = write_zones([shapely.box(0, 0, 200, 150)], name=["Kahramanmaraş"])
    arguments = "predict", write_village(), "--model", colour_model, "--zones", zones
    result = CliRunner(charset="cp1252").invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0 and "Kahramanmara\\u015f: 15 damaged" in result.stdout
