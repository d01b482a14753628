"""Reading a record of format 1, which has no description and lacks some fields.

A record that another program copied layer by layer has lost its description too, and is read the same way.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import shapely
from affine import Affine

from geoseg.buildings.description import Description, Link, ResultFiles
from geoseg.buildings.grading import MIN_VISIBLE, share_fields
from geoseg.defaults import EXPORTS
from geoseg.errors import InputError
from geoseg.rasters.class_maps import stored_scheme
from geoseg.rasters.grid import Grid
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import NOT_ASSESSED, Scheme, built_in_names, load_scheme
from geoseg.vectors.geopackage import GeoPackage, quoted, shapes_from

FIRST_FORMAT_FIELDS = {"building_id", "damage", "damaged", "confidence", "check_first", "reviewed"}
_NOMINAL_PIXELS = 4096


def missing_fields(present: Collection[str], scheme: Scheme) -> dict[str, str]:
    """SQL for each field of format 2 that is not `present`."""
    shares = [quoted(name) for name in share_fields(scheme) if name in present]
    # The shares still show what the model said where a person has changed `damage`. Ties go to the worse.
    best = [
        f"WHEN {share} = max({', '.join(shares)}, 0) THEN '{grade.name.replace(chr(39), chr(39) * 2)}'"
        for share, grade in zip(shares, scheme.grades, strict=False)
    ]
    model_damage = f"CASE {' '.join(reversed(best))} ELSE '{NOT_ASSESSED}' END" if best else "damage"
    because = "NULL"
    if "visible_share" in present:
        because = (
            f"CASE WHEN visible_share < {MIN_VISIBLE} THEN 'no-imagery' "
            f"WHEN {model_damage} = '{NOT_ASSESSED}' THEN 'obscured' END"
        )
    made_up = {
        "model_damage": model_damage,
        "unassessed_because": because,
        "review_order": "NULL",
        "regraded_damage": "NULL",
    }
    return {name: value for name, value in made_up.items() if name not in present}


def infer_description(package: GeoPackage, files: ResultFiles, layers: Sequence[str]) -> Description:
    """From the class map beside the record, or else from the layers themselves."""
    description = _from_class_map(files)
    if description is None or ("buildings" in layers and not _fits(description.scheme, package)):
        if "buildings" not in layers:
            raise InputError(
                f"{files.record}: does not name its classes. Put {files.class_map.name} beside it."
            )
        description = Description(_scheme_of(package, files), _grid_around(package))
    return replace(description, exports=tuple(kind for kind in EXPORTS if _was_exported(files, kind)))


def _from_class_map(files: ResultFiles) -> Description | None:
    if not files.class_map.is_file():
        return None
    source = RasterSource(str(files.class_map))
    with source.opened() as dataset:
        scheme, grid, tags = stored_scheme(dataset, str(source)), Grid.of(dataset), dataset.tags()
    if scheme is None:
        return None
    gsd = float(tags.get("GEOSEG_ASSESSED_GSD", 0)) if grid.gsd() else 0
    return Description(
        scheme,
        grid_at(grid, gsd, str(source)) if gsd and gsd >= (grid.gsd() or 0) else grid,
        class_map=Link.to(source, files.record.parent),
        input_gsd=grid.gsd(),
        model=tags.get("GEOSEG_MODEL"),
    )


def _fits(scheme: Scheme, package: GeoPackage) -> bool:
    return bool(scheme.grades) and package.fields("buildings").keys() >= set(share_fields(scheme))


def _scheme_of(package: GeoPackage, files: ResultFiles) -> Scheme:
    """The style names the grades and their colours. The rows say which of them are damaged."""
    styles = "SELECT styleQML FROM layer_styles WHERE f_table_name = 'buildings' AND description = ''"
    style = package.database.execute(styles).fetchone() if package.fields("layer_styles") else None
    built_in = [scheme for scheme in map(load_scheme, built_in_names()) if _fits(scheme, package)]
    if built_in:
        return max(built_in, key=lambda scheme: (len(scheme.grades), scheme.name == "xbd"))
    if style is None:
        raise InputError(f"{files.record}: does not name its classes. Put {files.class_map.name} beside it.")
    root = ElementTree.fromstring(style[0])
    labels = [rule.get("label") for rule in root.iter("rule")]
    colours = [option.get("value") for option in root.iter("Option") if option.get("name") == "color"]
    damaged = dict(package.database.execute("SELECT damage, damaged FROM buildings ORDER BY reviewed DESC"))
    classes: list[dict[str, object]] = [{"name": "background"}]
    for name, colour in zip(labels, colours, strict=False):
        if name not in (NOT_ASSESSED, "other"):
            flag = None if damaged.get(name) is None else bool(damaged[name])
            classes.append({"name": name, "colour": colour, "building": True, "damaged": flag})
    return Scheme.from_dict({"classes": classes}, str(files.record))


def _grid_around(package: GeoPackage) -> Grid:
    corners = [
        shapely.total_bounds(shapes_from(blobs)).reshape(2, 2)
        for (blobs,) in package.batches("buildings", [package.geometry("buildings")])
    ]
    points = np.concatenate(corners or [np.eye(2)])
    (left, bottom), (right, top) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    side = max(right - left, top - bottom) / _NOMINAL_PIXELS
    height, width = math.ceil((top - bottom) / side), math.ceil((right - left) / side)
    return Grid(height, width, Affine(side, 0, left, 0, -side, top), package.crs("buildings"))


def _was_exported(files: ResultFiles, kind: str) -> bool:
    """A file of that name may be the user's own, but then it lacks geoseg's fields."""
    path = files.export("buildings", kind)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"check_first" in file.read(2**16)
