"""Figures per zone and group, against scikit-learn on masked arrays."""

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st

import geoseg
from geoseg.evaluation import tally
from tests.audit_data import centres_in, check_against_scikit_learn, evaluated, write_zones
from tests.helpers import UTM, read_band, utm, village


def patchy(random, shape):
    values = random.choice([0, 1, 2, 3, 4, 255], (20, 20), p=random.dirichlet([3, 1, 0.3, 0.3, 1, 0.5]))
    values[0, 0] = 0
    return values.repeat(random.integers(4, 9), 0).repeat(random.integers(4, 9), 1)[: shape[0], : shape[1]]


def awkward_zone(random):
    """Self-crossing, holed or in parts, and often partly off the map."""
    x, y = random.uniform(-10, 70, 2)
    disc = shapely.Point(x, y).buffer(random.uniform(3, 40))
    return [
        shapely.Polygon(random.uniform(-20, 100, (4, 2))),
        disc - shapely.Point(x, y).buffer(2.2),
        disc | shapely.Point(y, x + 30).buffer(6.3),
    ][random.integers(3)]


@given(st.integers(0, 10**6), st.sampled_from([UTM, "EPSG:4326", "EPSG:3857"]), st.integers(7, 90))
def test_zones_and_groups_equal_an_independent_computation(seed, crs, strip_rows):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(30, 80, 2))
    truth, predicted = patchy(random, shape), patchy(random, shape)
    shapes = [shapely.box(0.2, 0.2, 9.2, 9.2), *(awkward_zone(random) for _ in range(5))]
    names, groups = list("abcdde"), random.choice(["urban", "rural"], 6)
    zones = write_zones(shapes, crs, ID=names, Setting=groups)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "_STRIP_ROWS", strip_rows)
        patch.setattr(tally, "_STRIP_PIXELS", strip_rows * 33)
        result = evaluated(predicted, truth, zones=zones, zone_id="id", group_by="setting", block_size=8)
    check_against_scikit_learn(result.overall, truth, predicted)
    placed = geopandas.read_file(zones).to_crs(UTM).geometry.make_valid().to_numpy()
    for regions, keys in (result.zones, np.array(names)), (result.groups, groups):
        assert set(regions) == set(keys)
        for key, scores in regions.items():
            inside = centres_in(placed[keys == key], shape, utm())
            check_against_scikit_learn(scores, truth[inside], predicted[inside])


def test_a_centre_on_a_shared_border_is_in_one_zone():
    quarters = [shapely.box(x, y, x + 120, y + 120) for x in (-19.5, 100.5) for y in (-49.5, 70.5)]
    result = evaluated(village(), village(), zones=write_zones(quarters))
    assert list(result.zones) == ["1", "2", "3", "4"]
    assert sum(zone.pixels for zone in result.zones.values()) == 150 * 200
    assert sum(zone.buildings.damaged for zone in result.zones.values()) == 15


def test_real_maps_in_real_overlapping_zones(shared):
    images = sorted((shared / "data/damage/val/images").glob("santa-rosa*"))[:5]
    maps = [result.class_map for result in geoseg.predict(images, "maps")]
    path = shared / "data/zones/sonoma_school_districts.geojson"
    options = {"zones": path, "zone_id": "DistrictName", "group_by": "LocaleDistrict"}
    result = geoseg.evaluate("maps", shared / "data/damage/val/masks", **options)
    truth = np.stack([read_band(image.parent.with_name("masks") / image.name) for image in images])
    predicted, zones = np.stack(list(map(read_band, maps))), geopandas.read_file(path)
    inside = np.zeros((len(zones), *truth.shape), bool)
    for number, image in enumerate(images):
        with rasterio.open(image) as dataset:
            placed = zones.to_crs(dataset.crs).geometry
            for index in np.flatnonzero(placed.intersects(shapely.box(*dataset.bounds))):
                inside[index, number] = centres_in([placed[index]], dataset.shape, dataset.transform)
    assert inside.sum(axis=0).max() > 1
    for regions, field in (result.zones, "DistrictName"), (result.groups, "LocaleDistrict"):
        for name, scores in regions.items():
            own = inside[zones[field].str.strip() == name].any(axis=0)
            check_against_scikit_learn(scores, truth[own], predicted[own])
