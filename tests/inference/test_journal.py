"""Going on after a run was stopped."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import geoseg
from tests.helpers import (
    blobs,
    files_here,
    same_results,
    utm,
    village_houses,
    write_colour_model,
    write_raster,
)
from tests.training_data import write_polygons

SAVED = Path("out/a_damage.geoseg-work/blocks")


def stop_after(windows, **options):
    def stop(progress):
        if progress.done >= windows:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        geoseg.predict("a.tif", "out", progress=stop, overwrite=True, **options)


@settings(max_examples=8)
@given(
    stop=st.integers(1, 12),
    lost_bytes=st.integers(0, 3000),
    gsd=st.sampled_from([0.5, 0.4]),
    graded=st.booleans(),
)
def test_a_run_stopped_anywhere_gives_the_same_output(context_model, stop, lost_bytes, gsd, graded):
    write_raster("a.tif", blobs((230, 260), stop), utm(gsd))
    options = {
        "model": context_model,
        "footprints": write_polygons("f.gpkg", village_houses()) if graded else None,
    }
    stop_after(stop, **options)
    os.truncate(SAVED, max(0, SAVED.stat().st_size - lost_bytes))
    resumed = geoseg.predict("a.tif", "out", overwrite=True, **options)
    assert same_results(resumed, geoseg.predict("a.tif", "whole", overwrite=True, **options))
    assert not SAVED.parent.exists()


def test_finished_blocks_are_not_run_again(colour_model, windows_run):
    write_raster("a.tif", blobs((300, 300), 0))
    stop_after(30, model=colour_model)
    assert [name for name in files_here() if name.startswith("out/")] == [
        SAVED.parent.as_posix(),
        SAVED.as_posix(),
    ]
    windows_run.clear()
    geoseg.predict("a.tif", "out", model=colour_model)
    assert 6 <= len(windows_run) <= 6 + 16, "the last row, and the windows above that reach into it"


@pytest.mark.parametrize(
    "change",
    [
        "imagery",
        "model",
        {"bands": [3, 2, 1]},
        {"split": False},
        {"gsd": 0.49},
        {"aoi": (500_000, 4_999_900, 500_080, 5_000_000, "EPSG:32633")},
    ],
    ids=str,
)
def test_a_changed_job_starts_afresh(change):
    write_raster("a.tif", blobs((300, 300), 0))
    stop_after(30, model=write_colour_model("m.onnx"))
    if change == "imagery":
        write_raster("a.tif", blobs((300, 300), 1))
    elif change == "model":
        write_colour_model("m.onnx", context=True)
    options = {"model": "m.onnx", **(change if isinstance(change, dict) else {})}
    assert same_results(
        geoseg.predict("a.tif", "out", **options), geoseg.predict("a.tif", "fresh", **options)
    )


def test_a_killed_command_goes_on(context_model):
    write_raster("a.tif", blobs((900, 900), 0))
    command = [sys.executable, "-m", "geoseg_cli", "predict", "a.tif", "-o", "out", "--model", context_model]
    with subprocess.Popen([*command, "--progress", "json"], stderr=subprocess.PIPE) as process:
        assert any(b'"done": 0' not in line for line in process.stderr)
        process.kill()
    assert [path.name for path in Path("out").iterdir()] == [SAVED.parent.name]
    assert SAVED.stat().st_size > 100
    assert same_results(
        *(geoseg.predict("a.tif", folder, model=context_model) for folder in ("out", "whole"))
    )
