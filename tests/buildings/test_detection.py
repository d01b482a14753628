from itertools import compress

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from shapely import affinity

import geoseg
from geoseg.arrays import Box
from geoseg.buildings import findings
from geoseg.buildings.detection.joining import PieceJoiner
from geoseg.buildings.detection.outlines import tidy
from geoseg.buildings.detection.pieces import SCORE_UNIT, find_pieces, reaches_border
from geoseg.buildings.detection.splitting import Splitter
from geoseg.rasters.grid import Grid
from geoseg.vectors.placement import burn
from tests.helpers import UTM, XBD, blobs, read_buildings, utm, write_colour_model, write_raster

MASKS = arrays(bool, st.tuples(st.integers(1, 14), st.integers(1, 14)), fill=st.nothing())


def joined(mask, tile, splitter=None):
    scene = Box(0, 0, *mask.shape)
    joiner, buildings = PieceJoiner(scene, splitter), []
    for box in scene.tiles(*tile):
        pieces = find_pieces(mask[box.within(scene)], box, lambda rows, _: np.ones((1, len(rows))), splitter)
        is_cut = [reaches_border(np.array([piece.outline.bounds]), box)[0] for piece in pieces]
        buildings += [piece for piece, cut in zip(pieces, is_cut, strict=True) if not cut]
        buildings += joiner.add(box, list(compress(pieces, is_cut)))
    return sorted(buildings, key=lambda piece: (piece.outline.bounds, piece.outline.area))


@given(MASKS, st.tuples(st.integers(1, 6), st.integers(1, 6)))
def test_blocks_join_into_exactly_the_connected_buildings(mask, tile):
    labels, count = ndimage.label(mask)
    buildings = joined(mask, tile)
    assert sorted(b.outline.area for b in buildings) == sorted(np.bincount(labels.ravel())[1:])
    assert all(b.sums == b.outline.area * SCORE_UNIT for b in buildings)
    whole = joined(mask, mask.shape)
    assert len(whole) == count and all(building.outline.is_valid for building in whole)
    assert all(a.outline.equals(b.outline) for a, b in zip(buildings, whole, strict=True))


@given(MASKS)
def test_tidied_outlines_are_valid_and_keep_their_area(mask):
    outlines = np.array([building.outline for building in joined(mask, (5, 5))], dtype=object)
    tidied = tidy(outlines, np.zeros(len(outlines)), 1.0)
    assert shapely.is_valid(tidied).all()
    assert (shapely.get_type_id(tidied) == shapely.GeometryType.POLYGON).all()
    assert np.allclose(shapely.area(tidied), shapely.area(outlines), rtol=0.0501)


@given(st.integers(0, 10**6), st.tuples(st.integers(3, 40), st.integers(3, 40)))
def test_splitting_keeps_every_pixel_and_does_not_depend_on_the_blocks(seed, tile):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), 2.5) > 0
    parts, whole = (
        joined(mask, tile, Splitter((1, 2, 4), 3)),
        joined(mask, mask.shape, Splitter((1, 2, 4), 3)),
    )
    assert sum(part.outline.area for part in parts) == mask.sum()
    assert all(part.sums == part.outline.area * SCORE_UNIT for part in parts)
    assert all(a.outline.equals(b.outline) for a, b in zip(parts, whole, strict=True))


def test_a_row_of_houses_is_split_and_each_is_graded():
    classes = np.zeros((40, 110))
    for number, grade in enumerate([1, 4, 1, 1]):
        classes[10:30, 5 + 25 * number : 27 + 25 * number] = grade
        classes[18:22, 27 + 25 * number : 30 + 25 * number] = grade
    assert list(vectorized(classes).damage) == ["no-damage", "destroyed", "no-damage", "no-damage"]
    assert list(vectorized(classes, split=False).damage) == ["no-damage"]


def vectorized(classes, gsd=0.5, **options):
    path = write_raster("a.tif", classes.astype(np.uint8), utm(gsd))
    return read_buildings(geoseg.vectorize(path, classes="xbd", overwrite=True, **options).buildings)


def test_a_slanted_wall_becomes_a_straight_line():
    rows, columns = np.ogrid[:100, :100]
    (outline,) = vectorized(abs(rows - 50) + abs(columns - 50) < 40).geometry
    assert len(outline.exterior.coords) < 12


@pytest.mark.parametrize(("gsd", "count"), [(0.5, 0), (1.0, 1)])
def test_specks_are_dropped_by_their_ground_area(gsd, count):
    assert len(vectorized(np.pad(np.ones((5, 5)), 3), gsd)) == count


def test_courtyards_stay_and_pinholes_go():
    classes = np.ones((60, 60))
    classes[10:30, 10:30] = classes[45, 45] = 0
    (outline,) = vectorized(classes).geometry
    assert [shapely.Polygon(ring).area for ring in outline.interiors] == [100]


@pytest.mark.parametrize(("wrecked", "grade"), [(5, "no-damage"), (10, "destroyed"), (15, "destroyed")])
def test_a_building_takes_its_commonest_grade_and_the_worse_of_a_tie(wrecked, grade):
    classes = np.ones((20, 20))
    classes[:wrecked] = 4
    (building,) = vectorized(classes).itertuples()
    assert (building.damage, building.damaged) == (grade, grade == "destroyed")
    assert (building.share_destroyed, building.share_minor_damage) == (wrecked / 20, 0)


def drawn(*shapes, size=160):
    return burn(np.array(shapes), Box(0, 0, size, size)) > 0


def corner_angles(polygon):
    sides = np.diff(shapely.get_coordinates(polygon.exterior) @ [1, 1j])
    return np.abs(np.angle(sides / np.roll(sides, 1), deg=True))


@pytest.mark.parametrize("turn", [0, 8, 30, 45, 71])
@pytest.mark.parametrize("notch", [0, 20], ids=["oblong", "L"])
def test_a_blurred_building_gets_its_corners_back(turn, notch):
    plan = shapely.box(50, 60, 110, 100) - shapely.box(110 - notch, 100 - notch, 120, 120)
    true = affinity.rotate(plan, turn, (80, 80))
    blob = ndimage.gaussian_filter(drawn(true).astype(float), 2.5) > 0.5
    (outline,) = vectorized(blob).geometry
    assert corner_angles(outline) == pytest.approx([90] * (6 if notch else 4), abs=1e-3)
    on_map = shapely.transform(true, lambda points: points * (0.5, -0.5) + (500_000, 5_000_000))
    assert (outline & on_map).area > 0.93 * (outline | on_map).area


def test_angles_are_right_on_the_ground_where_pixels_are_not_square():
    blob = drawn(affinity.scale(affinity.rotate(shapely.box(60, 70, 100, 90), 30), 2, 1))
    write_raster("a.tif", blob.astype(np.uint8), Affine(4.5e-6, 0, 15, 0, -4.5e-6, 60), "EPSG:4326")
    (outline,) = read_buildings(geoseg.vectorize("a.tif", classes="xbd").buildings).to_crs(UTM).geometry
    assert corner_angles(outline) == pytest.approx([90] * 4, abs=0.1)


def test_round_buildings_and_rubble_fields_are_left_alone():
    tanks = drawn(*(shapely.Point(x, 30).buffer(radius) for x, radius in [(15, 7), (50, 12), (110, 25)]))
    rubble = drawn(*shapely.buffer(shapely.points([(40, 110), (65, 125), (95, 105), (70, 95)]), 22))
    classes = tanks + 4 * rubble
    assert vectorized(classes, split=False).geom_equals(vectorized(classes, split=False, square=False)).all()


@pytest.mark.parametrize("seed", range(3))
def test_squaring_keeps_every_building_makes_no_overlap_and_does_not_depend_on_the_blocks(seed, monkeypatch):
    classes = (ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(300, 300)), 4) > 0.01).astype(
        np.uint8
    )

    def outlines(**options):
        batches = findings.find_buildings(lambda box: classes[box.within(grid.box)], grid, XBD, **options)
        return np.concatenate([batch.outlines for batch in batches])

    grid = Grid(300, 300, utm(), None, (0.5, 0.5))
    squared, plain = outlines(), outlines(square=False)
    assert len(squared) == len(plain) > 30 and not shapely.equals(squared, plain).all()
    assert shapely.is_valid(squared).all() and shapely.area(squared).min() >= 40
    assert shapely.contains(shapely.box(0, 0, 300, 300), squared).all()
    assert np.equal(*shapely.STRtree(squared).query(squared, "intersects")).all()
    monkeypatch.setattr(findings, "BLOCK_SIZE", 47)
    assert shapely.equals_exact(outlines(), squared, 1e-6).all()


def test_a_class_map_gives_the_buildings_that_its_model_did():
    model = write_colour_model("noisy.onnx", context=True)
    mapped = geoseg.predict(write_raster("a.tif", blobs((200, 260), 1)), model=model)
    found, again = (
        read_buildings(result.buildings) for result in (mapped, geoseg.vectorize(mapped, "v.gpkg"))
    )
    assert len(found) > 10 and found.damage.nunique() > 1
    same = ["building_id", "damage", "area_m2", "share_destroyed", "geometry"]
    assert found[same].to_wkb().equals(again[same].to_wkb())
