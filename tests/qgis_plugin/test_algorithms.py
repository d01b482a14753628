"""The plugin in a real QGIS, against the command."""

import json
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas
import numpy as np
import psutil
import pytest

import geoseg
from geoseg import defaults
from geoseg_cli.main import main
from tests.helpers import (
    SAMPLE,
    UTM,
    XBD,
    files_here,
    painted,
    read_band,
    read_buildings,
    run,
    utm,
    village,
    village_houses,
    write_raster,
    write_village,
)
from tests.training_data import TINY, write_polygons, write_tiles

pytestmark = pytest.mark.xdist_group("qgis")
TOWN, TRUTH, DISTRICTS = SAMPLE / "town.tif", SAMPLE / "town_truth.tif", SAMPLE / "districts.gpkg"
# For servers, for folders of tiles, or set by the plugin itself.
NOT_IN_DIALOGS = {"as_json", "quiet", "progress", "verbose", "devices", "nodes", "target_where", "mosaic"}


def here(name):
    return Path(name).absolute()


def both_ways(qgis, algorithm, parameters, output="out"):
    """The outputs of processing.run and of qgis_process."""
    with ThreadPoolExecutor() as pool:
        in_tool = pool.submit(qgis.process, algorithm, {**parameters, "OUTPUT": here(f"tool {output}")})
        answer = qgis("run", algorithm, {**parameters, "OUTPUT": here(f"run {output}")})
        assert "error" not in answer, answer["error"]
        return answer["outputs"], in_tool.result()


def test_dialogs_offer_the_commands_options_with_their_defaults(qgis):
    algorithms = qgis("describe")
    assert algorithms.keys() == main.commands.keys() - {"export", "info", "qgis", "transfer"} | {"layout"}
    assert all(algorithms.pop("layout")["texts"])
    for_models_and_data_sets = {"table", "where", "device", "precision", "bands", "before"}
    left_out = {"evaluate": for_models_and_data_sets, "train": {"pretrained"}}
    for name, algorithm in algorithms.items():
        assert all(algorithm["texts"]) and algorithm["has_icon"]
        options = {
            option.name for option in main.commands[name].params if not getattr(option, "hidden", False)
        }
        assert options - set(algorithm["options"]) - NOT_IN_DIALOGS == left_out.get(name, set())
    shown = algorithms["predict"]["defaults"]
    assert (shown["MODEL"], shown["MIN_AREA"], shown["SPLIT"]) == (defaults.MODEL, defaults.MIN_AREA_M2, True)


def test_predict_equals_the_command_on_awkward_paths(qgis):
    scene = here("İzmir's $HOME; 震災/ortho é.tif")
    scene.parent.mkdir()
    scene.write_bytes(TOWN.read_bytes())
    expected = geoseg.predict(scene, zones=DISTRICTS, footprints=SAMPLE / "footprints.gpkg", min_area=30)
    given = {"INPUT": scene, "ZONES": DISTRICTS, "FOOTPRINTS": SAMPLE / "footprints.gpkg", "MIN_AREA": 30}
    for outputs in both_ways(qgis, "geoseg:predict", given, "résultats 東"):
        assert np.array_equal(read_band(outputs["CLASS_MAP"]), read_band(expected.class_map))
        for layer in "buildings", "unmatched", "zones":
            path, name = outputs[f"{layer.upper()}_LAYER"].split("|layername=")
            assert geopandas.read_file(path, layer=name).equals(
                geopandas.read_file(expected.buildings, layer=layer)
            )
        assert "ortho é.tif" in Path(outputs["REPORT"]).read_text(encoding="utf-8")


def test_the_logged_command_can_be_pasted(qgis, colour_model):
    given = {
        "INPUT": here(write_village("my village.tif")),
        "MODEL_FILE": colour_model,
        "SPLIT": False,
        "OUTPUT": here("a b"),
    }
    answer = qgis("run", "geoseg:predict", given)
    program, *arguments = shlex.split(answer["commands"][0])
    assert program == "geoseg" and "--no-split" in arguments and answer["progress"][-1] == 100
    here("a b").rename("first")
    assert run(*arguments).exit_code == 0
    assert np.array_equal(
        read_band("first/my village_classes.tif"), read_band(answer["outputs"]["CLASS_MAP"])
    )


def test_vectorize_equals_the_command(qgis):
    expected = read_buildings(geoseg.vectorize(TRUTH, classes="xbd").buildings)
    for outputs in both_ways(qgis, "geoseg:vectorize", {"INPUT": TRUTH, "CLASSES": "xbd"}, "out.gpkg"):
        assert read_buildings(outputs["OUTPUT"]).equals(expected) and outputs["BUILDING_COUNT"] == len(
            expected
        )


def test_evaluate_equals_the_command_alone_and_in_a_model(qgis):
    class_map = geoseg.predict(TOWN).class_map
    expected = geoseg.evaluate(class_map, TRUTH, zones=DISTRICTS, group_by="setting")
    given = {"TRUTH": TRUTH, "ZONES": DISTRICTS, "GROUP_BY": "setting"}
    temporary = {"OUTPUT": "TEMPORARY_OUTPUT"}
    steps = (
        ("predict", {"INPUT": TOWN, **temporary}),
        ("evaluate", {"INPUT": ["predict", "CLASS_MAP"], **given, **temporary}),
    )
    chained = qgis("run_model", steps)["evaluate"]
    for outputs in chained, *both_ways(qgis, "geoseg:evaluate", {"INPUT": here(class_map), **given}):
        assert (outputs["MIOU"], outputs["FINDING"]) == (expected.overall.miou, expected.finding)
        assert json.loads(Path(outputs["JSON"]).read_bytes())["groups"].keys() == {"urban", "rural"}


def test_train_and_adapt_equal_the_command(qgis):
    def check(outputs, expected):
        weights = [
            Path(folder, "model.safetensors").read_bytes() for folder in (outputs["OUTPUT"], expected.model)
        ]
        assert outputs["MIOU"] == expected.miou and len(set(weights)) == 1

    data, scene = here(write_tiles()), here(write_village())
    base = here(geoseg.train(data, "base", settings=TINY).model)
    houses = village_houses()
    labels = here(
        write_polygons(
            "drawn.gpkg", houses, grade=[("no-damage", "destroyed")[n % 6 % 2] for n in range(len(houses))]
        )
    )
    short = {"STEPS": 4, "BATCH_SIZE": 2, "SETTINGS": "crop=64"}
    options = {"steps": 4, "batch_size": 2, "settings": {"crop": 64}}
    tuned = geoseg.train(
        scene, "tuned", recipe="finetune", init=base, labels=labels, class_field="grade", **options
    )
    given = {"INPUT": scene, "LABELS": labels, "CLASS_FIELD": "grade", "INIT": base / "model.json", **short}
    check(qgis("run", "geoseg:train", {**given, "OUTPUT": here("train")})["outputs"], tuned)
    adapted = geoseg.adapt(base, data, scene, "adapted", **options)
    given = {"MODEL_FILE": base, "SOURCE": data, "TARGET": scene, **short}
    check(qgis.process("geoseg:adapt", {**given, "OUTPUT": here("adapt")}), adapted)


def test_doctor_equals_the_command(qgis):
    found = json.loads(run("doctor", "--json").stdout)
    expected = {"VERSION": geoseg.__version__, "DEVICE": found["device"], "GPU": found["gpu"]}
    assert qgis("run", "geoseg:doctor", {})["outputs"] == expected


@pytest.mark.parametrize(
    ("state", "zones"),
    [
        ("saved", ["west", "east"]),
        ("memory", ["west", "east"]),
        ("filtered", ["west"]),
        ("selected", ["west"]),
        ("edited", ["west", "east", "just drawn"]),
    ],
)
def test_layers_are_taken_as_qgis_has_them(qgis, state, zones):
    wards = geopandas.read_file(
        write_polygons("wards.gpkg", [(0, 0, 90, 150), (90, 0, 200, 150)], name=["west", "east"])
    )
    wards.assign(name="wrong").to_file("both.gpkg", layer="first")
    wards.to_file("both.gpkg", layer="second")
    given = {
        "INPUT": here(write_raster("map.tif", village())),
        "CLASSES": "xbd",
        "OUTPUT": "TEMPORARY_OUTPUT",
    }
    answer = qgis(
        "run_on_layer", "geoseg:vectorize", given, "ZONES", f"{here('both.gpkg')}|layername=second", state
    )
    assert "error" not in answer, answer["error"]
    counted = geopandas.read_file(answer["outputs"]["OUTPUT"], layer="zones")
    assert dict(zip(counted.zone, counted.assessed, strict=True)) == dict.fromkeys(zones, 15)
    assert ("--zones-layer second" in answer["commands"][0]) == (state == "saved")


def test_footprints_from_several_layers_are_graded_and_audited_against_points(qgis, colour_model):
    houses = geopandas.read_file(write_polygons("houses.gpkg", village_houses()))
    houses[:10].to_file("both.gpkg", layer="north")
    houses[10:25].to_file("both.gpkg", layer="south")
    given = {
        "INPUT": here(write_village()),
        "MODEL_FILE": colour_model,
        "FOOTPRINTS": f"{here('both.gpkg')}|layername=south",
        "MORE_FOOTPRINTS": [f"{here('both.gpkg')}|layername=north"],
        "OUTPUT": here("out"),
    }
    outputs = qgis("run", "geoseg:predict", given)["outputs"]
    assert outputs["BUILDING_COUNT"] == 25
    houses[:25].assign(geometry=houses.centroid, grade="destroyed").to_file("points.gpkg")
    truth = {"TRUTH_POLYGONS": here("points.gpkg"), "CLASS_FIELD": "grade", "OUTPUT": here("audit")}
    audit = qgis("run", "geoseg:evaluate", {"INPUT": outputs["BUILDINGS_LAYER"], **truth})["outputs"]
    assert (
        audit["FINDING"]
        == geoseg.evaluate("out/village_damage.gpkg", "points.gpkg", class_field="grade").finding
    )


def test_a_crs_given_in_qgis_and_a_negative_nodata_reach_the_command(qgis, colour_model):
    pixels = painted(village()).astype(np.int16)
    pixels[:, :, 150:] = -9999
    layer = qgis("add_raster", here(write_raster("bare.tif", pixels, utm(), crs=None)), "bare", "gdal", UTM)
    given = {
        "INPUT": layer,
        "MODEL_FILE": colour_model,
        "NODATA": -9999,
        "SCORES": True,
        "OUTPUT": here("out"),
    }
    outputs = qgis("run", "geoseg:predict", given)["outputs"]
    assert read_buildings("out/bare_damage.gpkg").crs == UTM and Path(outputs["SCORES_RASTER"]).is_file()
    assert (read_band(outputs["CLASS_MAP"])[:, 150:] == 255).all()


def test_an_extent_limits_the_work(qgis, colour_model):
    extent = "500000,500045,4999925,5000000 [EPSG:32633]"
    given = {
        "INPUT": here(write_village()),
        "MODEL_FILE": colour_model,
        "EXTENT": extent,
        "OUTPUT": "TEMPORARY_OUTPUT",
    }
    assert qgis("run", "geoseg:predict", given)["outputs"]["BUILDING_COUNT"] == 15


def test_each_run_loads_styled_into_its_own_group(qgis, colour_model):
    zones = here(write_polygons("zones.gpkg", [(0, 0, 200, 150)]))
    given = {"INPUT": here(write_village()), "MODEL_FILE": colour_model, "ZONES": zones, "TITLE": "Flood"}
    qgis("run_and_load", "geoseg:predict", {**given, "OUTPUT": here("first")})
    groups = qgis("run_and_load", "geoseg:predict", {**given, "OUTPUT": here("second")})
    assert list(groups) == ["Flood (2)", "Flood"]
    legends = groups["Flood"]
    assert list(legends) == ["Buildings", "Class map", "Counts per zone"]
    assert legends["Class map"] == XBD.names and set(XBD.names[1:]) < set(legends["Buildings"])
    assert "0% to 10% damaged" in legends["Counts per zone"]

    buildings = f"{here('first/village_damage.gpkg')}|layername=buildings"
    colour = {grade.name: grade.colour for grade in XBD.grades}[
        read_buildings(buildings.split("|")[0]).damage[0]
    ]
    near, far = qgis("colours_at", buildings, 500), qgis("colours_at", buildings, 12_000)
    assert near["middle"] == "#ffffff" and colour in near["across"]
    assert far["middle"] == colour

    assert qgis("run_and_load", "geoseg:report", {"INPUT": buildings}) == groups


def test_errors_give_their_cause_in_the_dialogs_words(qgis):
    tiles = qgis("add_raster", "type=xyz&url=file:///tiles/{z}/{x}/{y}.png", "Base map", "wms")
    on_tiles = {"INPUT": tiles, "OUTPUT": "TEMPORARY_OUTPUT"}
    assert "Export > Save As" in qgis("run", "geoseg:vectorize", on_tiles)["error"]
    assert "'Only this extent'" in qgis("run", "geoseg:predict", on_tiles)["error"]
    assert "is no result of geoseg" in qgis("run", "geoseg:report", {"INPUT": DISTRICTS})["error"]
    frame = here(write_raster("frame.png", painted(village()), crs=None))
    error = qgis("run", "geoseg:predict", {"INPUT": frame, "OUTPUT": here("out")})["error"]
    assert "scale is unknown" in error and "'Pixel size (m)" in error and "\n" not in error.strip()
    nowhere = {"PATH": here("."), "HOME": here(".")}
    assert "geoseg qgis install" in qgis("run_with_variables", nowhere, "geoseg:doctor", {})["error"]
    qgis("set_command", frame)
    assert "is not a program" in qgis("run", "geoseg:doctor", {})["error"]


def test_cancel_leaves_only_the_work_folder(qgis, colour_model):
    scene = here(write_raster("large.tif", painted(village(3000, 3000))))
    answer = qgis(
        "run_and_cancel",
        "geoseg:predict",
        {"INPUT": scene, "MODEL_FILE": colour_model, "OUTPUT": here("out")},
    )
    assert answer["seconds"] < 2 and not answer.get("outputs")
    assert {name.split("/")[1] for name in files_here() if "/" in name} <= {"large_damage.geoseg-work"}


STUBBORN = """#!{python}
import json, os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
json.dump([os.getpid(), child.pid, dict(os.environ)], open("seen.json", "w"))
print(json.dumps(dict(task="", done=1, total=2)), file=sys.stderr, flush=True)
time.sleep(60)
"""


def test_the_process_has_a_clean_environment_and_cancel_ends_even_stubborn_children(qgis):
    here("stubborn").write_text(STUBBORN.format(python=sys.executable))
    here("stubborn").chmod(0o755)
    given = {"INPUT": TOWN, "OUTPUT": here("out")}
    qgis("set_command", here("stubborn"))
    assert qgis("run_and_cancel", "geoseg:predict", given)["seconds"] < 2
    *processes, environment = json.loads(Path("seen.json").read_text())
    assert not [
        pid for pid in processes if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"
    ]
    assert not environment.keys() & {"PYTHONPATH", "PROJ_DATA", "GDAL_DATA", "QGIS_PREFIX_PATH"}


# Stands in for flatpak-spawn, whose child has the host's environment and not the sandbox's.
SPAWN = """#!/bin/sh
[ "$ALLOWED $1 $2" = "yes --host --watch-bus" ] || { echo "Portal call failed" >&2; exit 1; }
variable=${3#--env=}
shift 3
exec env -i "$variable" "$@"
"""


def test_a_flatpak_starts_the_command_on_the_host_or_says_what_it_needs(qgis):
    here("flatpak-spawn").write_text(SPAWN)
    here("flatpak-spawn").chmod(0o755)
    here("geoseg").write_text('#!/bin/sh\necho "{\\"error\\": \\"$1 with $GEOSEG_PROGRESS\\"}" >&2; exit 2')
    here("geoseg").chmod(0o755)
    sandbox = {"FLATPAK_ID": "org.qgis.qgis", "PATH": f"{here('.')}:{os.defpath}", "TMPDIR": str(here("."))}
    qgis("set_command", here("geoseg"))
    errors = [
        qgis("run_with_variables", sandbox | variables, "geoseg:doctor", {})["error"]
        for variables in ({"ALLOWED": "yes"}, {"ALLOWED": "no"}, {"ALLOWED": "yes", "TMPDIR": ""})
    ]
    assert "doctor with json" in errors[0] and all("flatpak override" in error for error in errors[1:])


def test_qgis_finds_what_the_install_command_put_in_a_profile(qgis):
    assert run("qgis", "install", "--profile", here("profiles/default")).exit_code == 0
    bare = {
        "QGIS_CUSTOM_CONFIG_PATH": str(here(".")),
        "PATH": os.pathsep.join([str(qgis.prefix / "bin"), os.defpath]),
    }
    assert geoseg.__version__ in qgis.tool("run", "geoseg:doctor", **bare).stdout
