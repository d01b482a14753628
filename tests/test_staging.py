import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from geoseg import InputError, OutputError
from geoseg.staging import drafting
from tests.helpers import files_here

OUTPUTS = [Path("a.tif"), Path("a.gpkg")]


def write_all(text, overwrite=True):
    with drafting(OUTPUTS[1], OUTPUTS, overwrite) as folder:
        for path in OUTPUTS:
            (folder / path).write_text(text)


def test_a_failure_keeps_the_old_outputs_and_leaves_nothing_else():
    write_all("old")
    with pytest.raises(KeyboardInterrupt), drafting(OUTPUTS[1], OUTPUTS, True) as folder:
        (folder / OUTPUTS[0]).write_text("new")
        raise KeyboardInterrupt
    assert files_here() == ["a.gpkg", "a.tif"]
    assert OUTPUTS[0].read_text() == "old"


def test_an_output_that_is_open_elsewhere_undoes_the_others(monkeypatch):
    write_all("old")
    move = Path.replace

    def as_on_windows(path, target):
        if path == OUTPUTS[1]:
            raise PermissionError("it is being used by another process")
        return move(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.raises(OutputError, match="another process"):
        write_all("new")
    assert [path.read_text() for path in OUTPUTS] == ["old", "old"]


def test_a_geopackage_that_another_program_has_open_is_not_replaced():
    with closing(sqlite3.connect(OUTPUTS[1])) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; CREATE TABLE edits (unsaved)")
        with pytest.raises(OutputError, match="open in another program"):
            write_all("new")
    write_all("new")


def test_stale_sidecars_go_with_the_file_they_described():
    write_all("old")
    Path("a.tif.aux.xml").touch()
    Path("a.gpkg-wal").touch()
    write_all("new")
    assert files_here() == ["a.gpkg", "a.tif"]


def test_two_runs_cannot_write_one_output():
    with drafting(OUTPUTS[1], OUTPUTS, True) as folder:
        for path in OUTPUTS:
            (folder / path).write_text("first")
        with pytest.raises(OutputError, match="another geoseg run"):
            write_all("second")
    assert OUTPUTS[0].read_text() == "first"


def test_a_file_that_appears_during_the_run_is_kept():
    with pytest.raises(InputError, match="--overwrite"), drafting(OUTPUTS[1], OUTPUTS, False):
        OUTPUTS[0].write_text("theirs")
    assert OUTPUTS[0].read_text() == "theirs"
