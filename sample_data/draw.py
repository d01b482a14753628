"""Draw the synthetic sample town: python sample_data/draw.py [FOLDER]"""

import sys
from itertools import product
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from rasterio import Affine, features
from rasterio.crs import CRS
from scipy import ndimage
from shapely import affinity

from geoseg.rasters.class_maps import write_class_map
from geoseg.rasters.grid import Grid
from geoseg.schemes import load_scheme

METRES, PIXELS = 320, 800
GRID = Grid(PIXELS, PIXELS, Affine(0.4, 0, 500_000, 0, -0.4, 100_000), CRS.from_epsg(32631))  # open sea
ROOFS = [(165, 165, 165), (125, 120, 118), (190, 185, 175), (150, 110, 95), (105, 110, 120)]
XBD = load_scheme("xbd")
random = np.random.default_rng(7)


def noise(blur, bands=1):
    values = ndimage.gaussian_filter(random.normal(size=(bands, PIXELS, PIXELS)), (0, blur, blur))
    return values / values.std()


def placed(shape):
    return affinity.affine_transform(shape, [1, 0, 0, -1, GRID.transform.c, GRID.transform.f])


def cover(*shapes):
    return features.rasterize(map(placed, shapes), GRID.box.shape, transform=GRID.transform) > 0


def paint(picture, shapes, colour, texture=0):
    np.copyto(picture, np.reshape(colour, (-1, 1, 1)) + texture, where=cover(*shapes))


def shade(picture, shapes, height):
    picture[:, cover(*(affinity.translate(shape, -0.6 * height, -height) for shape in shapes))] *= 0.4


def draw(folder):
    picture = np.reshape([98.0, 104, 72], (3, 1, 1)) + noise(25) * [[[14]], [[9]], [[9]]] + 5 * noise(1.5)
    grain, debris = 3 * noise(0.7), 15 * noise(0.8) + 17 * noise(2.5) + 2 * noise(1.5, 3)
    # A fire ran along the diagonal.
    distance = np.abs(np.subtract.outer(np.arange(PIXELS), np.arange(PIXELS))) + 20 * noise(12)[0]
    burnt = (5 - distance / 35).clip(0, 1)
    picture += burnt * (
        np.reshape([104, 86, 64], (3, 1, 1)) + 7 * noise(6) + 6 * noise(1.2) + grain - picture
    )
    streets = range(40, METRES, 80)
    roads = [shapely.box(0, y - 4, METRES, y + 4) for y in streets] + [shapely.box(184, 0, 192, METRES)]
    paint(picture, roads, (128, 126, 124), grain)
    truth, houses, grades = np.zeros(GRID.box.shape, np.uint8), [], []
    for street, side, x in product(streets, (-1, 1), range(16, METRES - 8, 25)):
        if abs(x - 188) < 15 or (x > 188 and random.random() < 0.6):
            continue
        y, (long, wide) = street + side * random.uniform(17, 21), random.uniform((6.5, 4.5), (9, 6.5))
        turn = random.normal(0, 4)
        house, slope = (
            affinity.rotate(shapely.box(x - long, y - wide, x + long, edge), turn, (x, y))
            for edge in (y + wide, y)
        )
        grade = 4 if abs(x - y) + random.normal(0, 10) < 45 else random.choice([1, 2, 3], p=[0.8, 0.1, 0.1])
        paint(picture, [shapely.box(x + 2, street + 4 * side, x + 6, y)], (160, 155, 145), grain)
        if grade == 4:
            paint(picture, [house.buffer(1)], (100, 92, 76), debris)
            heaps = shapely.points(random.uniform((x - long, y - wide), (x + long, y + wide), (110, 2)))
            paint(picture, shapely.buffer(heaps, 0.8), (190, 186, 165), debris)
        else:
            roof = np.array(ROOFS[random.integers(len(ROOFS))])
            shade(picture, [house], 2)
            paint(picture, [house], roof, grain)
            paint(picture, [slope], 0.78 * roof, grain)
            if grade > 1:
                hole = shapely.Point(x + long / 2, y).buffer(2.5 * grade - 2.5) & house
                paint(picture, [hole], (165, 135, 105), debris)
        truth[cover(house)] = grade
        houses.append(placed(house))
        grades.append(XBD.names[grade])
    crowns = shapely.buffer(shapely.points(random.uniform(0, METRES, (900, 2))), random.uniform(2, 5, 900))
    built = shapely.union_all([*houses, *map(placed, roads)]).buffer(1)
    trees = [crown for crown in crowns if not placed(crown).intersects(built)]
    shade(picture, trees, 2.5)
    paint(picture, trees, (52, 70, 44), 11 * noise(1.2) + burnt * [[[10]], [[-10]], [[-4]]])

    # The blur, tint and grain of a satellite picture.
    seen = ndimage.gaussian_filter(picture, (0, 0.7, 0.7)) * [[[1]], [[1.02]], [[0.8]]] + 5 * noise(0.5, 3)
    pixels = seen.clip(0, 255).astype(np.uint8)
    profile = {"crs": GRID.crs, "transform": GRID.transform, "compress": "jpeg"}
    with rasterio.open(folder / "town.tif", "w", "COG", PIXELS, PIXELS, 3, dtype="uint8", **profile) as scene:
        scene.write(pixels)
        scene.update_tags(TIFFTAG_IMAGEDESCRIPTION="Synthetic: drawn by a script, not a real place.")
    with write_class_map(folder / "town_truth.tif", GRID, XBD, {"SYNTHETIC": "yes"}) as write:
        write(GRID.box, truth)
    footprints = {"id": range(1, len(houses) + 1), "damage": grades}
    blocks = [placed(shapely.box(a, y, b, y + 160)) for a, b in ((0, 188), (188, METRES)) for y in (0, 160)]
    districts = {
        "name": ["Northgate", "Old Town", "High Fields", "Low Fields"],
        "setting": ["urban", "urban", "rural", "rural"],
    }
    for name, fields, shapes in ("footprints", footprints, houses), ("districts", districts, blocks):
        geopandas.GeoDataFrame(fields, geometry=shapes, crs=GRID.crs.to_wkt()).to_file(
            folder / f"{name}.gpkg"
        )


if __name__ == "__main__":
    draw(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
