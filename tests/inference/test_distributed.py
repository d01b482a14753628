"""Against a real `dask scheduler` and two `dask worker` processes on loopback."""

import json
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from distributed import Client

import geoseg
from geoseg.inference import dask_cluster
from tests.helpers import SAMPLE, blobs, run, same_results, utm, village_houses, write_raster
from tests.training_data import write_polygons, write_tiles

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address, and the workers. They run in another folder than the tests do."""
    folder = tmp_path_factory.mktemp("cluster")
    common = [
        "--scheduler-file",
        "scheduler.json",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *role, *common], cwd=folder, stderr=subprocess.DEVNULL
        )
        for role in (["scheduler", "--port", "0"], worker, worker)
    ]
    try:
        with Client(
            scheduler_file=str(folder / "scheduler.json"), timeout=60, set_as_default=False
        ) as client:
            client.wait_for_workers(2, 60)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_output_equals_the_local_one(cluster, context_model):
    pixels = blobs((700, 600), 0)
    pixels[:, :200, :300] = 0
    options = {"model": context_model, "footprints": write_polygons("f.gpkg", village_houses(600, 450))}
    options |= {"before": write_raster("b.tif", blobs((400, 600), 1), utm(0.5)), "scores": True}
    scene, (client, _) = write_raster("a.tif", pixels, utm(0.4), nodata=0), cluster
    assert same_results(
        geoseg.predict(scene, "far", scheduler=client, **options), geoseg.predict(scene, **options)
    )
    assert client.status == "running"


def test_the_commands_take_an_address(cluster):
    address = cluster[0].scheduler.address
    local = geoseg.predict(SAMPLE / "town.tif")
    (result,) = json.loads(
        run("predict", SAMPLE / "town.tif", "-o", "far", "--scheduler", address, "--json").stdout
    )["results"]
    assert same_results(
        local, replace(local, **{key: Path(result[key]) for key in ("class_map", "buildings", "report")})
    )
    audit = [
        "evaluate",
        local.class_map,
        SAMPLE / "town_truth.tif",
        "--zones",
        SAMPLE / "districts.gpkg",
        "--json",
        "--overwrite",
    ]
    assert json.loads(run(*audit, "--scheduler", address).stdout) == json.loads(run(*audit).stdout)


def test_a_model_is_audited_on_the_cluster(cluster, colour_model):
    assert geoseg.evaluate(colour_model, write_tiles(), scheduler=cluster[0]).overall.miou == 1


def test_a_workers_error_names_its_cause(cluster, colour_model):
    path = write_raster("a.png", blobs((300, 300), 0))
    path.write_bytes(path.read_bytes()[:60_000])
    with pytest.raises(geoseg.InputError, match=r"a\.png: cannot be read"):
        geoseg.predict(path, model=colour_model, scheduler=cluster[0])


def test_an_address_that_is_no_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr(dask_cluster, "_CONNECTING_S", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(geoseg.InputError, match="no Dask scheduler answers there: Timed out"):
            geoseg.predict(SAMPLE / "town.tif", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_the_output_is_the_same_when_a_worker_is_killed_midway(cluster, context_model):
    scene, (client, workers) = write_raster("a.tif", blobs((1300, 900), 0)), cluster

    def kill(progress):
        if progress.done and workers[0].poll() is None:
            assert progress.done < progress.total / 2
            workers[0].kill()
            time.sleep(0.2)

    survived = geoseg.predict(scene, "far", model=context_model, scheduler=client, progress=kill)
    assert len(client.nthreads()) == 1
    assert same_results(survived, geoseg.predict(scene, model=context_model))
