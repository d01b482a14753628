"""Class maps to audit, and an independent way to score them."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from sklearn import metrics

import geoseg
from geoseg.rasters.class_maps import write_class_map
from geoseg.rasters.grid import Grid
from tests.helpers import UTM, XBD, utm


def write_map(path, classes, scheme=XBD, transform=None):
    grid = Grid(*classes.shape, transform or utm(), rasterio.CRS.from_string(UTM))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with write_class_map(Path(path), grid, scheme, {}) as write:
        write(grid.box, classes.astype(np.uint8))
    return Path(path)


def write_zones(shapes, crs=UTM, path="zones.gpkg", **fields):
    """`shapes` are in pixels of the default grid."""
    placed = [shapely.affinity.affine_transform(shape, utm().to_shapely()) for shape in shapes]
    Path(path).unlink(missing_ok=True)
    geopandas.GeoDataFrame(fields, geometry=placed, crs=UTM).to_crs(crs).to_file(path)
    return Path(path)


def evaluated(predicted, truth, **options):
    return geoseg.evaluate(
        write_map("map.tif", predicted), write_map("truth.tif", truth), overwrite=True, **options
    )


def centres_in(shapes, shape, transform):
    columns, rows = np.meshgrid(np.arange(shape[1]) + 0.5, np.arange(shape[0]) + 0.5)
    return np.any([shapely.contains_xy(each, *transform @ (columns, rows)) for each in shapes], axis=0)


def check_against_scikit_learn(scores, truth, predicted):
    known = ~(np.ma.masked_equal(truth, 255) + np.ma.masked_equal(predicted, 255)).mask & np.ones(
        truth.shape, bool
    )
    assert scores.pixels == known.sum()
    assert scores.nodata_share == (pytest.approx(1 - known.mean()) if known.size else None)
    if not known.any():
        assert scores.miou is None and set(scores.iou.values()) == {None}
        return
    truth, predicted = truth[known], predicted[known]
    assert scores.confusion == metrics.confusion_matrix(truth, predicted, labels=range(5)).tolist()
    present = np.union1d(truth, predicted)
    ious = metrics.jaccard_score(truth, predicted, labels=present, average=None)
    assert {k: v for k, v in scores.iou.items() if v is not None} == pytest.approx(
        {XBD.names[n]: iou for n, iou in zip(present, ious, strict=True)}
    )
    expected = metrics.precision_recall_fscore_support(
        truth, predicted, labels=range(5), average=None, zero_division=np.nan
    )
    for found, wanted in zip((scores.precision, scores.recall, scores.f1), expected, strict=False):
        np.testing.assert_allclose(np.array(list(found.values()), float), wanted)
    ranked, third = np.sort(ious), {1: 1, 2: 1, 3: 1, 4: 1, 5: 2}[len(ious)]
    summary = ious.mean(), ious.std(), ranked[0], ranked[:third].mean(), ranked[-third:].mean()
    assert (
        scores.miou,
        scores.class_std,
        scores.worst_class,
        scores.bottom_30,
        scores.top_30,
    ) == pytest.approx(summary)
