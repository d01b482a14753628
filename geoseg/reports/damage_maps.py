"""The two maps of a damage report: the buildings, and the share damaged in each zone."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageColor

from geoseg.arrays import Array, Box
from geoseg.buildings.record import NO_BUILDING, UNASSESSED
from geoseg.rasters.grid import NOWHERE, box_around
from geoseg.rasters.imagery import Imagery
from geoseg.rasters.sources import RasterSource
from geoseg.reports import pictures, styles
from geoseg.reports.counting import Counted
from geoseg.reports.map_frame import Frame, Label, Labels, distance_in_words, unmirrored
from geoseg.reports.pages import svg_path
from geoseg.review.estimates import damaged_flags
from geoseg.schemes import NODATA, NOT_ASSESSED
from geoseg.vectors.placement import burn
from geoseg.zones.counts import ZoneCounts

# A share of fewer buildings than this is too much a matter of chance to shade a zone by.
FEWEST_TO_SHADE = 10
_MOST_DOTS, _MOST_OUTLINED_ZONES, _MOST_LABELLED_ZONES = 4000, 400, 30
_DENSITY_CELL, _LONGEST_NAME = 10, 32
_PLAIN, _TOO_FEW = "#f4f2ec", "#d9d9d9"
# ColorBrewer's YlOrRd.
_DENSITY_COLOURS = ("#fed976", "#fd8d3c", "#e31a1c", "#800026")


class Marks(NamedTuple):
    """Dots or squares of one colour, as one path."""

    label: str
    colour: str
    path: str


@dataclass(frozen=True)
class DrawnMap:
    """`keys` are the legend's labels and colours. `dot_size` is None where the `marks` are squares."""

    ground: str
    heading: str
    keys: list[tuple[str, str]]
    labels: list[Label]
    marks: tuple[Marks, ...] = ()
    dot_size: float | None = None
    squares: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class DamageMaps:
    counted: Counted
    imagery: Imagery | None

    @cached_property
    def frame(self) -> Frame:
        grid, shown = self.counted.record.grid, self.counted.centres[self._is_shown]
        boxes = [box_around(shown, grid.box, margin=10)]
        if self.class_map:
            boxes.append(pictures.mapped_box(self.class_map, grid))
        corners = [
            (x, y)
            for box in boxes
            if box != NOWHERE
            for x, y in ((box.left, box.top), (box.right, box.bottom))
        ]
        return Frame.around(grid, box_around(np.array(corners), grid.box) if corners else grid.box)

    @cached_property
    def class_map(self) -> RasterSource | None:
        location = self.counted.record.class_map()
        return RasterSource(location) if location else None

    @cached_property
    def analysed(self) -> Array:
        """For each unit of the drawing. Without the class map, only the buildings show where that was."""
        if self.class_map:
            return np.asarray(self._class_ids != NODATA)
        width, height = self.frame.size
        cells = np.zeros((height // 40 + 1, width // 40 + 1), bool)
        cells[tuple((self._places.clip(0, self.frame.size) // 40).astype(int).T[::-1])] = True
        return cells.repeat(40, axis=0).repeat(40, axis=1)[:height, :width]

    @cached_property
    def borders(self) -> str:
        """The zones' outlines, unless they are so many that they would hide the map."""
        shapes = list(self._zones.values())
        return (
            "".join(map(svg_path, shapely.simplify(shapes, 0.5)))
            if len(shapes) <= _MOST_OUTLINED_ZONES
            else ""
        )

    def of_buildings(self) -> DrawnMap:
        scheme, frame = self.counted.record.scheme, self.frame
        photo = (
            pictures.kept_backdrop(self.counted.record.path, self.imagery, frame) if self.imagery else None
        )
        ground = (
            self._filled([_PLAIN], np.zeros(self.analysed.shape, int))
            if photo is None
            else unmirrored(photo, frame.grid) // 4 * 3 + 63
        )
        labels = Labels(frame)
        if not any(grade.damaged for grade in scheme.grades) and self.class_map:
            colours = dict.fromkeys(range(256), _PLAIN) | {entry.id: entry.colour for entry in scheme.classes}
            classes = self._filled(list(colours.values()), self._class_ids)
            ground = np.asarray(Image.blend(Image.fromarray(ground), Image.fromarray(classes), 0.65))
            self._label_zones(labels, {})
            keys = [(entry.name, entry.colour) for entry in scheme.classes]
            return DrawnMap(self._ground_url(ground, photo is not None), "Classes", keys, labels.placed)
        squares = self._cluster_squares(labels)
        self._label_zones(labels, {})
        url, spots = (
            self._ground_url(ground, photo is not None),
            len(np.unique((self._places // 5) @ (1, 1j))),
        )
        if len(self._places) <= _MOST_DOTS and spots >= 0.7 * len(self._places):
            dots, size = self._dots(), float(np.clip(np.sqrt(self.analysed.sum() / (spots + 1)) / 4, 5, 11))
            return DrawnMap(url, "Buildings", [mark[:2] for mark in dots], labels.placed, dots, size, squares)
        cells, gsd = self._density(), frame.grid.gsd()
        side = f" of {distance_in_words(float(f'{_DENSITY_CELL / frame.zoom * gsd:.2g}'))}" if gsd else ""
        heading = f"Damaged buildings per square{side}"
        return DrawnMap(url, heading, [mark[:2] for mark in cells], labels.placed, cells, None, squares)

    def of_zones(self) -> DrawnMap:
        zones, keys = (
            self.counted.totals.zones,
            [*styles.share_legend(), (f"Under {FEWEST_TO_SHADE} buildings", _TOO_FEW)],
        )
        shades = [len(keys), *(_shade(zones[name], len(keys) - 1) for name in self._zones)]
        owners = burn(np.array(list(self._zones.values()), object), Box(0, 0, *self.analysed.shape))
        ground = self._filled([*(colour for _, colour in keys), "#ffffff"], np.array(shades)[owners])
        labels = Labels(self.frame)
        self._label_zones(labels, {name: _figure(zones[name]) for name in self._zones})
        return DrawnMap(self._ground_url(ground, False), "Share of the buildings seen", keys, labels.placed)

    @cached_property
    def _class_ids(self) -> Array:
        assert self.class_map is not None
        return unmirrored(pictures.class_ids(self.class_map, self.frame), self.frame.grid)

    @cached_property
    def _is_shown(self) -> Array:
        buildings = self.counted.buildings
        is_counted = (buildings.grades != NO_BUILDING) & (
            buildings.has_imagery | (buildings.grades != UNASSESSED)
        )
        return np.asarray(is_counted & np.isfinite(self.counted.centres[:, 0]))

    @cached_property
    def _places(self) -> Array:
        return self.frame.place(self.counted.centres[self._is_shown])

    @cached_property
    def _zones(self) -> dict[str, shapely.Geometry]:
        """In the drawing's units, the largest first so that they hide none."""
        on_grid = {name: parts for name, parts in self.counted.zone_shapes.items() if len(parts)}
        whole = [
            parts[0] if len(parts) == 1 else shapely.union_all(shapely.make_valid(parts))
            for parts in on_grid.values()
        ]
        width, height = self.frame.size
        placed = shapely.transform(np.array(whole, object), self.frame.place)
        shapes, names = shapely.clip_by_rect(placed, -5, -5, width + 5, height + 5), list(on_grid)
        order = np.argsort(-shapely.area(placed), kind="stable").tolist()
        return {names[n]: shapes[n] for n in order if not shapes[n].is_empty}

    def _ground_url(self, ground: Array, is_photo: bool) -> str:
        return pictures.data_url(pictures.hatched(ground, self.analysed), is_photo)

    def _filled(self, colours: list[str], indexes: Array) -> Array:
        return np.array([ImageColor.getrgb(colour) for colour in colours], np.uint8).take(indexes, axis=0)

    def _dots(self) -> tuple[Marks, ...]:
        """The worse grades on top."""
        scheme, grades = self.counted.record.scheme, self.counted.buildings.grades[self._is_shown]
        kinds = [(n, grade.name, grade.colour) for n, grade in enumerate(scheme.grades)]
        if (grades == UNASSESSED).any():
            kinds.insert(0, (UNASSESSED, NOT_ASSESSED, styles.UNKNOWN))
        return tuple(
            Marks(
                name,
                colour,
                "".join(f"M{x:.1f},{y:.1f}h0" for x, y in self._places[grades == index].tolist()),
            )
            for index, name, colour in kinds
        )

    def _density(self) -> tuple[Marks, ...]:
        cells, owners = np.unique((self._places // _DENSITY_CELL) @ (1, 1j), return_inverse=True)
        grades = self.counted.buildings.grades[self._is_shown]
        counts = np.bincount(owners, damaged_flags(self.counted.record.scheme)[grades])
        steps = np.geomspace(1, max(2, counts.max()), len(_DENSITY_COLOURS) + 1)[:-1]
        lows = sorted({int(float(f"{np.ceil(low):.1g}")) for low in steps})
        kinds = [("None", "#9ecae1")]
        for low, above, colour in zip(lows, [*lows[1:], None], _DENSITY_COLOURS[-len(lows) :], strict=True):
            kinds.append(
                (
                    f"{low:,} or more"
                    if above is None
                    else f"{low:,}"
                    if above == low + 1
                    else f"{low:,} to {above - 1:,}",
                    colour,
                )
            )
        side, levels = _DENSITY_CELL, np.searchsorted(lows, counts, "right")
        return tuple(
            Marks(
                label,
                colour,
                "".join(
                    f"M{at.real:.0f},{at.imag:.0f}h{side}v{side}h-{side}z" for at in cells[levels == n] * side
                ),
            )
            for n, (label, colour) in enumerate(kinds)
        )

    def _cluster_squares(self, labels: Labels) -> tuple[tuple[float, ...], ...]:
        squares = []
        for letter, cluster in zip("ABCDEFGH", self.counted.totals.clusters, strict=False):
            x, y = self.frame.place(np.array(cluster.pixel)).tolist()
            half = max(9, cluster.side_m / (self.frame.grid.gsd() or 1) * self.frame.zoom / 2)
            squares.append((round(x - half), round(y - half), round(2 * half)))
            labels.add((letter,), x - half + (14 if half > 30 else -10), y - half + (14 if half > 30 else -2))
        return tuple(squares)

    def _label_zones(self, labels: Labels, figures: dict[str, str]) -> None:
        """The zones that have imagery, worst first, each in the part that smaller zones leave visible."""
        zones, names = self.counted.totals.zones, list(self._zones)
        seen = [name for name in worst_first(zones) if name in self._zones]
        if len(seen) > _MOST_LABELLED_ZONES:
            return
        for name in seen:
            shape = shapely.make_valid(self._zones[name])
            over = [self._zones[other] for other in names[names.index(name) + 1 :] if other in seen]
            visible = shapely.buffer(shape - shapely.union_all(shapely.make_valid(over)), -0.5)
            place = (
                shape.representative_point()
                if visible.is_empty
                else shapely.maximum_inscribed_circle(visible, 2)
            )
            x, y = shapely.get_coordinates(place)[0].tolist()
            short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
            if not (figures.get(name) and labels.add((short, figures[name]), x, y)):
                labels.add((short,), x, y)


def worst_first(zones: dict[str, ZoneCounts]) -> list[str]:
    """The zones that have imagery or buildings, by their estimate where reviews give one."""
    seen = [
        name
        for name, zone in zones.items()
        if sum(zone.counts.values()) or any((zone.class_areas_m2 or {}).values())
    ]
    return sorted(seen, key=lambda name: (-_damaged(zones[name]), -(zones[name].damaged_share or 0), name))


def _damaged(zone: ZoneCounts) -> int:
    if zone.estimates and zone.sampled and "damaged" in zone.estimates:
        return int(zone.estimates["damaged"]["total"])
    return zone.damaged or 0


def _share(zone: ZoneCounts) -> float:
    return _damaged(zone) / max(1, _seen(zone))


def _seen(zone: ZoneCounts) -> int:
    """An estimate also covers the buildings that the model did not assess."""
    return max(sum(zone.counts.values()), _damaged(zone)) if zone.sampled else zone.assessed


def _shade(zone: ZoneCounts, too_few: int) -> int:
    if zone.assessed < FEWEST_TO_SHADE:
        return too_few
    return int(np.searchsorted(styles.SHARE_BREAKS, _share(zone), "right"))


def _figure(zone: ZoneCounts) -> str:
    return f"{'about ' if zone.sampled else ''}{_damaged(zone):,} of {_seen(zone):,}" if zone.assessed else ""
