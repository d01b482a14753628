"""Going on after a run was stopped."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

import geoseg
from geoseg.inference import journal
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


def resume(**options):
    """The result, and how many blocks were taken from the saved ones."""
    saved, read = [], journal._saved
    with mock.patch.object(journal, "_saved", lambda *given: saved.extend(read(*given)) or saved):
        return geoseg.predict("a.tif", "out", overwrite=True, **options), len(saved)


@settings(max_examples=5)
@given(
    stop=st.integers(1, 12),
    lost_bytes=st.sampled_from([0, 1, 50]),
    gsd=st.sampled_from([0.5, 0.4]),
    graded=st.booleans(),
)
def test_a_run_stopped_anywhere_goes_on_to_the_same_output(context_model, stop, lost_bytes, gsd, graded):
    write_raster("a.tif", blobs((230, 260), stop), utm(gsd))
    options = {"model": context_model}
    if graded:
        options["footprints"] = write_polygons("f.gpkg", village_houses())
        options |= {"before": write_raster("b.tif", blobs((230, 200), stop)), "scores": True}
    stop_after(stop, **options)
    os.truncate(SAVED, SAVED.stat().st_size - lost_bytes)
    resumed, saved = resume(**options)
    assert saved == stop - bool(lost_bytes), "a block that was cut short is all that is lost"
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
        {"nodata": 120},
        {"scores": True},
        {"gsd": 0.49},
        {"aoi": (500_000, 4_999_900, 500_080, 5_000_000, "EPSG:32633")},
    ],
    ids=str,
)
def test_a_changed_job_starts_afresh(change):
    write_raster("a.tif", blobs((120, 120), 0))
    stop_after(3, model=write_colour_model("m.onnx"))
    if change == "imagery":
        write_raster("a.tif", blobs((120, 120), 1))
    elif change == "model":
        write_colour_model("m.onnx", context=True)
    options = {"model": "m.onnx", **(change if isinstance(change, dict) else {})}
    assert resume(**options)[1] == 0


def test_statistics_that_qgis_stores_beside_the_raster_lose_nothing(colour_model):
    write_raster("a.tif", blobs((150, 150), 0))
    stop_after(5, model=colour_model)
    with rasterio.open("a.tif") as dataset:
        dataset.stats(indexes=1, approx=True)
    assert Path("a.tif.aux.xml").exists()
    assert resume(model=colour_model)[1] == 5


@pytest.mark.parametrize("name", ["a.tif", "b.tif"])
def test_imagery_that_is_rewritten_meanwhile_gives_no_map(colour_model, name):
    for seed, path in enumerate(["a.tif", "b.tif"]):
        write_raster(path, blobs((150, 150), seed))

    def rewrite(progress):
        if progress.done == 3:
            with rasterio.open(name, "r+") as dataset:
                dataset.write(blobs((150, 150), 2))

    with pytest.raises(geoseg.InputError, match=f"{name}: changed while"):
        geoseg.predict("a.tif", before="b.tif", model=colour_model, progress=rewrite)
    assert not Path("a_classes.tif").exists()


def test_a_killed_command_goes_on(context_model):
    write_raster("a.tif", blobs((700, 700), 0))
    command = [sys.executable, "-m", "geoseg_cli", "predict", "a.tif", "-o", "out", "--model", context_model]
    with subprocess.Popen([*command, "--progress", "json"], stderr=subprocess.PIPE) as process:
        assert any(b'"done": 0' not in line for line in process.stderr)
        process.kill()
    assert [path.name for path in Path("out").iterdir()] == [SAVED.parent.name]
    assert SAVED.stat().st_size > 100
    resumed, saved = resume(model=context_model)
    assert saved and same_results(resumed, geoseg.predict("a.tif", "whole", model=context_model))
