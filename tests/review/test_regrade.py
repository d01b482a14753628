import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyogrio
import pytest

import geoseg
from geoseg.buildings.record import Record, store_description
from geoseg.review import regrading
from geoseg.review.features import Encoder
from geoseg.vectors.geopackage import open_geopackage
from tests.helpers import PAINTS, SAMPLE, painted, read_buildings, run, village_houses, write_raster

HOUSES = village_houses(450, 420)
RECORD = Path("town/out/village_damage.gpkg")


@pytest.fixture(scope="module")
def mapped(tmp_path_factory, colour_model):
    """A third of the houses are scorched: darker, but not enough for the model to call them destroyed."""
    folder, random = tmp_path_factory.mktemp("town"), np.random.default_rng(0)
    pixels = painted(np.zeros((450, 420), np.uint8))
    is_scorched = random.random(len(HOUSES)) < 1 / 3
    for (left, top, right, bottom), scorched in zip(HOUSES, is_scorched, strict=True):
        pixels[:, top:bottom, left:right] = (PAINTS[1] - (30 * scorched + random.integers(8), 0, 0))[
            :, None, None
        ]
    model = shutil.copy(colour_model, folder)
    result = geoseg.predict(write_raster(folder / "village.tif", pixels), folder / "out", model=model)
    return folder, grades_by_row(result.buildings, is_scorched)


def grades_by_row(record, is_destroyed):
    """From a flag for each of the HOUSES."""
    outlines = np.concatenate([*Record.open(record).outlines()])
    houses = [int(shape.centroid.y // 30) * 14 + int(shape.centroid.x // 30) for shape in outlines]
    return np.where(is_destroyed[houses], "destroyed", "no-damage")


@pytest.fixture
def truth(mapped):
    """In the order of the rows. Each test gets the result in another folder than the one it was made in."""
    shutil.copytree(mapped[0], "town")
    return mapped[1]


def review(answers, where):
    rows = Record.open(RECORD).buildings().rows.tolist()
    with open_geopackage(RECORD, editing=True) as package:
        package.update("buildings", rows, {"damage": list(answers), "reviewed": [1] * len(rows)}, where)


def forget_inputs():
    """As if the original folder were gone too."""
    description = Record.open(RECORD).description
    (image,), model = description.imagery, description.model_link
    image, model = (replace(link, location=f"gone/{link.name}") for link in (image, model))
    with open_geopackage(RECORD, editing=True) as package:
        store_description(package, replace(description, imagery=(image,), model_link=model))


def test_reviews_teach_what_the_model_missed(truth):
    review(truth, "review_order <= 60")
    before, estimates = read_buildings(RECORD), geoseg.report(RECORD).estimates
    result = geoseg.regrade(RECORD)
    after = read_buildings(RECORD)
    assert (after.damage == truth).mean() > 0.97
    assert result.counts["destroyed"] == (after.damage == "destroyed").sum() == after.damaged.sum()
    assert result.regrading.changed == (~after.reviewed & (after.damage != after.model_damage)).sum() > 30
    assert result.regrading.trial.model.damaged_f1 == 0
    assert result.estimates == estimates
    assert after.model_damage.equals(before.model_damage)
    kept = ["damage", "confidence", "check_first"]
    assert after.loc[after.reviewed, kept].equals(before.loc[before.reviewed, kept])
    assert after.confidence[~after.reviewed].between(0.3, 0.99).all()


def test_a_later_round_needs_neither_imagery_nor_model_and_gives_the_same(truth, monkeypatch):
    review(truth, "review_order <= 60")
    geoseg.regrade(RECORD)
    first = read_buildings(RECORD)
    Path("town/village.tif").unlink()
    forget_inputs()
    monkeypatch.delattr(Encoder, "describe")
    assert geoseg.regrade(RECORD).regrading.used_imagery
    assert read_buildings(RECORD).equals(first)


def test_the_models_grades_come_back_when_the_reviews_agree_with_them(truth):
    original = read_buildings(RECORD)
    review(truth, "review_order <= 60")
    assert geoseg.regrade(RECORD).regrading.applied
    review(original.damage, "review_order <= 60")
    assert not geoseg.regrade(RECORD).regrading.applied
    restored = ["damage", "confidence", "check_first", "regraded_damage"]
    assert read_buildings(RECORD)[restored][original.review_order > 60].equals(
        original[restored][original.review_order > 60]
    )


def test_buildings_picked_for_their_damage_change_nothing_without_a_sample(truth):
    with open_geopackage(RECORD, editing=True) as package:
        rows = Record.open(RECORD).buildings_in(package).rows[truth == "destroyed"][:40].tolist()
        package.update("buildings", rows, {"damage": ["destroyed"] * 40, "reviewed": [1] * 40})
    result = run("regrade", RECORD)
    assert "needs 20 buildings graded in the order of the review queue" in result.stdout
    assert (read_buildings(RECORD).damage == "destroyed").sum() == 40


def test_grades_that_a_person_sets_meanwhile_or_without_ticking_stay(truth, monkeypatch):
    review(truth, "review_order <= 60")
    with open_geopackage(RECORD, editing=True) as package:
        package.database.execute("UPDATE buildings SET damage = 'minor-damage' WHERE review_order = 100")
    write_grades = regrading._write_grades

    def after_one_more_review(package, *arguments):
        package.database.execute(
            "UPDATE buildings SET damage = 'major-damage', reviewed = 1 WHERE review_order = 61"
        )
        write_grades(package, *arguments)

    monkeypatch.setattr(regrading, "_write_grades", after_one_more_review)
    assert geoseg.regrade(RECORD).regrading.applied
    grades = read_buildings(RECORD).set_index("review_order").damage
    assert (grades[100], grades[61]) == ("minor-damage", "major-damage")


def test_missing_imagery_is_named_and_can_be_given(truth, caplog):
    review(truth, "review_order <= 60")
    Path("town/village.tif").rename("elsewhere.tif")
    forget_inputs()
    assert not geoseg.regrade(RECORD).regrading.used_imagery
    assert "(village.tif) is gone" in caplog.text
    found = json.loads(run("regrade", RECORD, "--imagery", "elsewhere.tif", "--json").stdout)
    assert found["regrading"]["used_imagery"]
    assert (read_buildings(RECORD).damage == truth).mean() > 0.97


def test_imagery_of_another_place_is_refused(truth):
    review(truth, "review_order <= 60")
    far = write_raster("far.tif", painted(np.ones((64, 64), np.uint8)), crs="EPSG:32634")
    with pytest.raises(geoseg.InputError, match="shows none of the buildings"):
        geoseg.regrade(RECORD, imagery=far)


def test_the_bundled_encoder_stands_in_for_a_lost_model_without_torch(truth):
    review(truth, "review_order <= 60")
    Path("town/colours.onnx").unlink()
    forget_inputs()
    script = f"import geoseg, sys; geoseg.regrade('{RECORD}'); assert 'torch' not in sys.modules"
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "colours.onnx is gone" in finished.stderr
    assert (read_buildings(RECORD).damage == truth).mean() > 0.85


def test_a_record_of_the_first_format_is_upgraded_and_then_learns(shared):
    shutil.copytree(shared / "released" / "f957b09", "old")
    record = Path("old/town_damage.gpkg")
    assert geoseg.regrade(record).regrading.trial is None
    with open_geopackage(record, editing=True) as package:
        package.database.execute(
            "UPDATE buildings SET damage = 'major-damage', reviewed = 1 WHERE review_order <= 25"
        )
    result = geoseg.regrade(record, imagery=SAMPLE / "town.tif")
    assert result.regrading.used_imagery
    assert result.counts["major-damage"] > 0.8 * sum(result.counts.values())
    assert [name for name, _ in pyogrio.list_layers(record) if "features" in name] == []


def test_damage_that_only_the_before_image_shows_is_learned(colour_model):
    """After the event, all roofs look alike. The damaged ones were brighter before."""
    after = painted(np.zeros((450, 420), np.uint8))
    before, is_damaged = after.copy(), np.random.default_rng(0).random(len(HOUSES)) < 1 / 3
    for (left, top, right, bottom), damaged in zip(HOUSES, is_damaged, strict=True):
        after[0, top:bottom, left:right] = 200
        before[0, top:bottom, left:right] = 240 if damaged else 200
    images = write_raster("town/village.tif", after), write_raster("town/before.tif", before)
    geoseg.predict(images[0], RECORD.parent, model=colour_model, before=images[1])
    truth = grades_by_row(RECORD, is_damaged)
    review(truth, "review_order <= 60")
    geoseg.regrade(RECORD)
    assert (read_buildings(RECORD).damage == truth).mean() > 0.97
