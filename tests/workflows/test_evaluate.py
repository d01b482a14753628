import csv
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.vrt import WarpedVRT

import geoseg
from geoseg.schemes import load_scheme
from tests.audit_data import evaluated, write_map, write_zones
from tests.helpers import files_here, painted, run, utm, village, write_raster
from tests.training_data import write_polygons, write_tiles

TOWN = village(600, 600)
HALVES = [shapely.box(0, 0, 300, 600), shapely.box(300, 0, 600, 600)]


def worse_in_the_east():
    predicted = TOWN.copy()
    predicted[::3, 300:] = 0
    return predicted


def test_the_command_finds_the_worse_group():
    files = write_map("map.tif", worse_in_the_east()), write_map("truth.tif", TOWN)
    zones = ["--zones", write_zones(HALVES, NAME=["West", "East"], SETTING=["urban", "rural"])]
    shown = run("evaluate", *files, *zones, "--group-by", "setting").stdout
    assert "The map is worse for rural than for urban" in shown
    printed = json.loads(
        run("evaluate", *files, *zones, "--group-by", "setting", "--json", "--overwrite").stdout
    )
    assert printed == json.loads(Path("map_audit.json").read_text(encoding="utf-8"))
    for entry in printed["overall"], printed["zones"]["East"], printed["groups"]["rural"]:
        assert {"iou", "miou", "class_std", "worst_class", "bottom_30", "top_30", "pixels"} <= entry.keys()
        assert entry["iou"]["minor-damage"] is None
    fairness, rural = printed["fairness"], printed["groups"]["rural"]["miou"]
    assert (fairness["worst_group"], fairness["gap"], fairness["ratio"]) == (
        "rural",
        pytest.approx(1 - rural),
        pytest.approx(rural),
    )
    assert 0 < fairness["gap_interval"][0] < fairness["gap"] < fairness["gap_interval"][1]


def test_a_gap_uses_only_the_classes_that_both_groups_have():
    truth = TOWN.copy()
    truth[:5, 400:410] = 2
    result = evaluated(TOWN, truth, zones=write_zones(HALVES, side=["w", "e"]), group_by="side")
    assert result.groups["e"].miou < 0.76
    assert result.fairness.classes == ["background", "no-damage", "destroyed"]
    assert result.fairness.gap < 0.001
    assert "no clear gap" in result.finding
    # The table shows the figures that the finding compares.
    assert (result.group_score("e"), result.group_score("w")) == pytest.approx(
        (result.fairness.worst_miou, 1)
    )


def test_neither_empty_ground_nor_a_stray_pixel_ranks_a_zone():
    truth = TOWN.copy()
    truth[:, 400:] = 0
    predicted = truth.copy()
    predicted[0, 0] = predicted[0, 599] = 3
    predicted[:300:4, 200:400] = 0
    thirds = [shapely.box(left, 0, left + 200, 600) for left in (0, 200, 400)]
    result = evaluated(predicted, truth, zones=write_zones(thirds, name=["stray", "poor", "empty"]))
    assert result.zones["stray"].miou < result.zones["poor"].miou
    assert [name for name, _ in result.worst_zones(by_buildings=False)] == ["poor", "stray", "empty"]
    assert (result.zones["stray"].ranking_miou, result.zones["empty"].ranking_miou) == (
        pytest.approx(1, abs=1e-4),
        None,
    )


def test_ground_with_nothing_on_it_gets_no_score():
    result = evaluated(TOWN * 0, TOWN * 0, zones=write_zones(HALVES, side=["w", "e"]), group_by="side")
    assert result.finding.startswith("The truth has no damaged buildings")
    assert "1.00" not in result.finding + Path("map_audit.html").read_text(encoding="utf-8")


def test_overlapping_zones_are_said_to_and_nested_groups_have_no_gap():
    kinds = ["west", "east", "county"]
    zones = write_zones([*HALVES, shapely.box(0, 0, 600, 600)], name=kinds, kind=kinds)
    result = evaluated(worse_in_the_east(), TOWN, zones=zones, group_by="kind")
    assert (result.zones_overlap, sorted(result.nested_groups)) == (
        True,
        [("east", "county"), ("west", "county")],
    )
    assert [(pair.worst_group, pair.best_group) for pair in result.fairness.pairs] == [("east", "west")]
    assert "The zones overlap" in Path("map_audit.html").read_text(encoding="utf-8")
    chosen = run(
        "evaluate", "map.tif", "truth.tif", "--zones", zones, "--zones-where", "kind=west,east", "-o", "b"
    )
    assert "east" in chosen.stdout and "overlap" not in chosen.stdout and "county" not in chosen.stdout


def test_the_finding_leads_with_the_group_whose_damage_is_missed():
    predicted = TOWN.copy()
    predicted[:, 300:][predicted[:, 300:] == 4] = 1
    result = evaluated(predicted, TOWN, zones=write_zones(HALVES, side=["w", "e"]), group_by="side")
    assert "100% of the damaged buildings in e and 0% in w, a difference that is more than" in result.finding


def test_inputs_and_results_fit_a_notebook():
    zones = geopandas.read_file(write_zones(HALVES, name=["<w>", "e"]))
    with (
        rasterio.open(write_map("truth.tif", TOWN)) as truth,
        rasterio.open(write_map("map.tif", worse_in_the_east())) as file,
        WarpedVRT(file) as class_map,
    ):
        result = geoseg.evaluate(class_map, truth, zones=zones, area=zones, classes="xbd")
    assert result.to_dataframe().set_index("name").miou["<w>"] == 1
    assert result.read_zones().set_index("zone").missed["e"] == result.zones["e"].buildings.missed
    assert result.confusion_matrix().loc["destroyed", "background"] == result.overall.confusion[4][0] > 0
    assert "&lt;w&gt;" in result._repr_html_()
    assert len(repr(result)) < 500


def test_an_audit_without_zones_takes_the_earlier_zones_away():
    evaluated(village(), village(), zones=write_zones(HALVES))
    evaluated(village(), village())
    assert not Path("map_audit.gpkg").exists()


def test_a_model_is_scored_on_the_test_images_in_the_bands_given(colour_model):
    write_tiles("data/train", 2)
    write_raster("data/test/images/a.tif", painted(village())[::-1])
    write_raster("data/test/masks/a.tif", village())
    printed = json.loads(run("evaluate", colour_model, "data", "--bands", "3,2,1", "--json").stdout)[
        "overall"
    ]
    assert (printed["pixels"], printed["miou"], printed["buildings"]["flagged"]) == (30_000, 1, 15)


def test_a_blank_map_does_not_match_a_mask_of_0_and_255():
    truth = write_raster("truth.tif", np.uint8(255) * (village() > 0))
    blank = write_raster("blank.tif", village() * 0)
    assert geoseg.evaluate(blank, truth, classes="background,building").overall.iou["building"] == 0
    assert geoseg.evaluate(truth, truth, classes="background,building").overall.iou["building"] == 1


def test_the_xview2_score_and_the_rednet_convention():
    truth, predicted = np.array([[0, 0, 1, 1, 2, 3, 4, 4]]), np.array([[0, 4, 1, 0, 2, 3, 4, 1]])
    scores = evaluated(predicted, truth).overall
    assert scores.xview2_score == pytest.approx(0.3 * 5 / 6 + 0.7 * 4 / (2 + 1 + 1 + 3 / 2))
    assert scores.rednet_miou == pytest.approx((1 / 2 + 1 + 1 + 1 / 2) / 4)


def test_predictions_side_by_side_have_paired_differences():
    maps = [write_map("old/map.tif", worse_in_the_east()), write_map("new/map.tif", TOWN)]
    options = {"zones": write_zones(HALVES, side=["w", "e"]), "group_by": "side"}
    result = geoseg.evaluate(
        [*maps, write_map("copy.tif", worse_in_the_east())], write_map("truth.tif", TOWN), **options
    )
    new, copy = result.others
    assert (result.prediction, new.prediction) == ("old/map.tif", "new/map.tif")
    assert new.difference.gap.value == pytest.approx(-result.fairness.gap)
    assert new.difference.groups["e"].interval[0] > 0
    assert copy.difference.miou.interval == pytest.approx((0, 0), abs=1e-9)
    assert list(geopandas.list_layers("map_audit.gpkg").name) == [
        "zones",
        "zones_2",
        "zones_3",
        "layer_styles",
    ]
    assert "change from old/map.tif" in run("evaluate", *maps, "truth.tif", "-o", "again").stdout


def test_truth_on_another_grid_or_crs():
    write_map("map.tif", TOWN)
    shifted = write_raster("shifted.tif", TOWN[1:, 1:], utm(left=500_000.5, top=4_999_999.5))
    finer = write_raster("finer.tif", TOWN.repeat(3, 0).repeat(3, 1), utm(0.5 / 3))
    with rasterio.open(finer) as dataset, WarpedVRT(dataset, crs=4326, nodata=255) as warped:
        degrees = write_raster("degrees.tif", warped.read(), warped.transform, warped.crs, nodata=255)
    for truth, pixels in (shifted, 599**2), (finer, 600**2), (degrees, pytest.approx(600**2, rel=0.001)):
        scores = geoseg.evaluate("map.tif", truth, overwrite=True).overall
        assert (scores.pixels, scores.miou) == (pixels, pytest.approx(1, abs=0.002))


def test_polygons_as_truth_within_the_labelled_area():
    truth = write_polygons(
        "truth.geojson", [(6, 8, 26, 22), (36, 8, 56, 22)], 4326, grade=["no-damage", "Destroyed"]
    )
    options = {"class_field": "grade", "overwrite": True}
    assert (
        geoseg.evaluate(write_map("map.tif", village()), truth, **options).overall.buildings.flagged_wrongly
        == 14
    )
    scores = geoseg.evaluate(
        "map.tif", truth, area=write_polygons("area.gpkg", [(0, 0, 60, 30)]), **options
    ).overall
    assert (scores.pixels, scores.miou, scores.buildings.flagged_wrongly) == (1800, 1, 0)


def test_schemes_that_differ_must_be_merged():
    simple = load_scheme("destroyed-or-not")
    write_map("map.tif", np.array([[0, 1, 1, 1, 2]]), simple)
    write_map("truth.tif", np.array([[0, 1, 2, 3, 4]]))
    with pytest.raises(geoseg.InputError, match=r"scheme.*differs.*--merge"):
        geoseg.evaluate("map.tif", "truth.tif")
    assert geoseg.evaluate("map.tif", "truth.tif", merge="destroyed-or-not").overall.iou == dict.fromkeys(
        simple.names, 1
    )


def test_folders_are_matched_by_name_and_grouped_by_the_table(colour_model):
    write_tiles("data/val", 4)
    Path("data/tiles.csv").write_text("name,density\n0,dense\n1,Dense \n2,sparse\n3,sparse\n")
    geoseg.predict([f"data/val/images/{number}.tif" for number in range(3)], "maps", model=colour_model)
    for truth in "data", "data/val/masks":
        result = geoseg.evaluate("maps", truth, group_by="Density", overwrite=True)
        assert {name: group.pixels for name, group in result.groups.items()} == {
            "dense": 60_000,
            "sparse": 30_000,
        }
        assert (result.overall.miou, result.left_out) == (1, ["3.tif"])
    assert (
        geoseg.evaluate("maps", "data", where={"density": "sparse"}, overwrite=True).overall.pixels == 30_000
    )
    with pytest.raises(geoseg.InputError, match=r"no field 'size'\. Their fields are: density, name, split"):
        geoseg.evaluate("maps", "data", group_by="size", overwrite=True)


def test_a_model_is_run_on_the_validation_split_and_grouped_as_the_data_set_is(colour_model):
    for split, group, truth in (
        ("train", "urban", 0),
        ("val", "urban", village()),
        ("val", "rural", village() % 4),
    ):
        write_raster(f"data/{split}/{group}/images/1.png", painted(village()), crs=None)
        write_raster(f"data/{split}/{group}/masks/1.png", np.zeros_like(village()) + truth, crs=None)
    result = geoseg.evaluate(colour_model, "data", "out", gsd=0.5)
    assert (result.overall.pixels, result.groups["urban"].miou, result.fairness.worst_group) == (
        60_000,
        1,
        "rural",
    )
    assert sorted(path.name for path in Path("out").iterdir()) == [
        f"colours_audit.{end}" for end in ("csv", "html", "json")
    ]


def test_names_stay_text_in_every_output():
    names = ["<b>x</b>", "=1+1", "O'Brien", "鼓楼区", "007"]
    strips = [shapely.box(120 * n, 0, 120 * n + 120, 600) for n in range(5)]
    evaluated(worse_in_the_east(), TOWN, zones=write_zones(strips, 4326, name=names), group_by="name")
    page = Path("map_audit.html").read_text(encoding="utf-8")
    assert "<b>" not in page and "&lt;b&gt;x" in page and "鼓楼区" in page
    assert not re.search(r"<script|<link|src=|https?:", page)
    with Path("map_audit.csv").open(encoding="utf-8-sig") as table:
        assert [row["name"] for row in csv.DictReader(table) if row["level"] == "zone"] == [
            names[0],
            "'=1+1",
            *names[2:],
        ]
    zones = geopandas.read_file("map_audit.gpkg", layer="zones").set_index("zone")
    assert (sorted(zones.index), zones.miou["=1+1"], zones.crs) == (sorted(names), 1, 4326)
    with closing(sqlite3.connect("map_audit.gpkg")) as database:
        ((layer, style),) = database.execute(
            "SELECT f_table_name, styleQML FROM layer_styles WHERE useAsDefault"
        )
    assert layer == "zones"
    assert len(ElementTree.fromstring(style).findall(".//rule")) == 7


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"zones": "zones.gpkg", "zone_id": "code"}, "no field 'code'. Its fields are: NAME, SETTING"),
        ({"zones": "zones.gpkg", "group_by": "kind"}, "no field 'kind'"),
        ({"zones": "far.gpkg"}, "zones do not overlap"),
        ({"truth": "far.tif"}, "do not overlap"),
        ({"truth": "far.gpkg"}, "do not overlap"),
        ({"truth": "other.tif"}, "holds the value 8"),
        ({"predictions": "picture.tif"}, "3 bands"),
        ({"predictions": "nothing.tif"}, "no such file"),
        ({"group_by": "density"}, "No tiles.csv"),
        ({"predictions": village()}, "not ndarray"),
        ({"truth": None}, "not NoneType"),
        ({"predictions": "far.gpkg"}, "not a GeoPackage that predict"),
        ({"min_area": -1}, "--min-area"),
        ({"block_size": 0.01}, "--block-size"),
    ],
)
def test_bad_input_gives_an_error_and_never_a_score(options, cause):
    write_zones(HALVES, NAME=["a", "b"], SETTING=["c", "d"])
    write_polygons("far.gpkg", [(9000, 9000, 9100, 9100)], damage=["destroyed"])
    write_raster("far.tif", village(), utm(left=600_000))
    write_raster("other.tif", village() * 2)
    write_raster("picture.tif", painted(village()))
    files = {"predictions": write_map("map.tif", village()), "truth": write_map("truth.tif", village())}
    before = files_here()
    with pytest.raises(geoseg.InputError, match=cause):
        geoseg.evaluate(**files | options)
    assert files_here() == before


def test_a_model_gets_the_before_images_unless_told_not_to(colour_model):
    after = village()
    after[8:22, 6:26] = 0  # swept away
    write_raster("data/images/a_post.tif", painted(after))
    write_raster("data/before/a_pre.tif", painted(np.minimum(village(), 1)))
    write_raster("data/masks/a_post.tif", np.where(after == village(), after, 4).astype(np.uint8))
    both, alone = (geoseg.evaluate(colour_model, "data", before=use, overwrite=True) for use in (True, False))
    delivered = geoseg.predict("data/images/a_post.tif", model=colour_model, before="data/before/a_pre.tif")
    assert both.overall == geoseg.evaluate(delivered.class_map, "data").overall != alone.overall
    assert alone.overall.buildings.missed == 1
