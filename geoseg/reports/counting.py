"""Counting a record, and writing into it all that derives from its grades."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from geoseg.arrays import Array
from geoseg.buildings.record import (
    LAYERS,
    Buildings,
    Record,
    settle_grades,
    store_description,
)
from geoseg.errors import InputError
from geoseg.rasters.sources import RasterSource
from geoseg.reports import styles
from geoseg.reports.totals import BuildingCounter, Overall, Totals, count_unmatched, worst_clusters
from geoseg.review.queue import review_order
from geoseg.vectors.files import VectorFile
from geoseg.vectors.geopackage import SQL_TYPES, GeoPackage, open_geopackage, quoted
from geoseg.zones.counts import ZoneCounts, field_names, write_zones
from geoseg.zones.cover import Cover, zone_cover
from geoseg.zones.membership import Membership
from geoseg.zones.zoning import Zoning, by_zones


@dataclass(frozen=True)
class Counted:
    """The totals, with what they were counted from. Places are in the pixels of the record's grid."""

    record: Record
    totals: Totals
    buildings: Buildings
    centres: Array
    zone_shapes: dict[str, Array]


def recount(record: Record, new_zones: Zoning | None) -> Counted:
    """`new_zones` replace those that the record has."""
    if new_zones:
        # Whatever would stop the count must do so while the earlier zones are still there.
        _find_class_map(record)
        if "zones" in record.layers:
            record.buildings()
        write_zones(record.path, "zones", new_zones, {}, {zone: {} for zone in new_zones.zones})
        layers = tuple(layer for layer in LAYERS if layer in (*record.layers, "zones"))
        record = replace(record, layers=layers, description=replace(record.description, zones_digest=None))
    if record.description.group_by and "zones" not in record.layers:
        raise InputError("--group-by names a field of --zones, so give that file too")
    zoning = new_zones
    if zoning is None and "zones" in record.layers:
        zoning = by_zones(VectorFile(record.path, "zones"), "zone", record.description.group_by)
    zone_shapes = zoning.zones_on(record.grid) if zoning else {}
    record, covers = _covers(record, zoning) if zoning else (record, {})
    with open_geopackage(record.path, editing=True) as package:
        buildings, centres, membership = _settle(record, package, "buildings", zone_shapes)
        unmatched, _, _ = _settle(record, package, "unmatched", zone_shapes)
        buildings = _queued(package, buildings, centres)
        counter = BuildingCounter(record, buildings)
        counts = counter.by_area(membership.buildings, membership.zones, len(zone_shapes))
        zones = {
            zone: replace(own, **covers[zone]._asdict())
            for zone, own in zip(zone_shapes, counts, strict=True)
        }
        _store_zones(package, zones)
        looks = styles.record_styles(record.scheme)
        for layer in record.layers:
            package.store_default_style(layer, looks[layer])
        store_description(package, record.description)
    totals = Totals(
        **vars(Overall.of(counter)),
        unmatched=count_unmatched(record, unmatched),
        zones=zones,
        groups=_count_groups(counter, membership, zoning) if zoning and zoning.groups else {},
        clusters=worst_clusters(
            record, buildings, centres, np.array([*zones, None], object)[membership.smallest]
        ),
    )
    return Counted(record, totals, buildings, centres, zone_shapes)


def _queued(package: GeoPackage, buildings: Buildings, centres: Array) -> Buildings:
    """The order is drawn once: a sample is random only if it was fixed before the reviews."""
    drawn = buildings.has_imagery & buildings.is_mapped & np.isfinite(centres[:, 0])
    if not drawn.any():
        return buildings
    if not buildings.review_order.any():
        order = np.zeros(len(buildings), int)
        order[drawn] = review_order(buildings.model_grades[drawn], centres[drawn])
        package.update("buildings", buildings.rows[drawn].tolist(), {"review_order": order[drawn].tolist()})
        buildings = replace(buildings, review_order=order)
    package.database.execute("CREATE INDEX IF NOT EXISTS buildings_queue ON buildings (review_order)")
    return buildings


def _count_groups(counter: BuildingCounter, membership: Membership, zoning: Zoning) -> dict[str, ZoneCounts]:
    names = sorted(set(zoning.zone_groups.values()) - {""})
    group_of_zone = np.array([names.index(name) if name else -1 for name in zoning.zone_groups.values()])
    pairs = np.column_stack([membership.buildings, group_of_zone[membership.zones]])
    members, groups = np.unique(pairs[pairs[:, 1] >= 0], axis=0).T
    return dict(zip(names, counter.by_area(members, groups, len(names)), strict=True))


def _settle(
    record: Record, package: GeoPackage, layer: str, zone_shapes: dict[str, Array]
) -> tuple[Buildings, Array, Membership]:
    buildings, centres = record.buildings_in(package, layer), record.centres_in(package, layer)
    membership = Membership.of(centres, zone_shapes)
    if layer in record.layers:
        settle_grades(package, layer, record.scheme)
        if zone_shapes:
            package.add_fields(layer, {"zone": "TEXT"})
            names = np.array([*zone_shapes, None], object)[membership.smallest]
            stored = [name for (batch,) in package.batches(layer, ["zone"]) for name in batch]
            moved = names != np.array(stored, object)
            package.update(layer, buildings.rows[moved].tolist(), {"zone": names[moved]})
    return buildings, centres, membership


def _find_class_map(record: Record) -> RasterSource | None:
    location = record.class_map()
    if location is None and not record.scheme.grades:
        raise InputError(f"{record.path}: its class map is gone, and it has no buildings to count")
    return RasterSource(location) if location else None


def _covers(record: Record, zoning: Zoning) -> tuple[Record, dict[str, Cover]]:
    """Measuring reads the whole class map, so the stored figures stand while the zones' shapes do."""
    with open_geopackage(record.path) as package:
        digest = hashlib.sha256()
        for batch in package.batches("zones", ["zone", package.geometry("zones")]):
            digest.update(repr(batch).encode())
        stored = _stored_covers(package, record)
    source = None
    if digest.hexdigest() != record.description.zones_digest or stored.keys() != zoning.zones.keys():
        source = _find_class_map(record)
    if source is None:
        return record, {zone: stored.get(zone, Cover(None, None)) for zone in zoning.zones}
    with source.opened() as dataset:
        own_grid = record.grid.resized(*dataset.shape)
    record = replace(record, description=replace(record.description, zones_digest=digest.hexdigest()))
    return record, zone_cover(source, own_grid, record.scheme, zoning)


def _stored_covers(package: GeoPackage, record: Record) -> dict[str, Cover]:
    areas = field_names("m2_", record.scheme.names)
    if not package.fields("zones").keys() >= {"covered_share", *areas}:
        return {}
    rows = package.database.execute(f"SELECT zone, covered_share, {', '.join(map(quoted, areas))} FROM zones")
    return {
        zone: Cover(share, None if None in own else dict(zip(record.scheme.names, own, strict=True)))
        for zone, share, *own in rows
    }


def _store_zones(package: GeoPackage, zones: dict[str, ZoneCounts]) -> None:
    if not zones:
        return
    rows = {name: zone.row() for name, zone in zones.items()}
    kinds = {field: SQL_TYPES[kind] for row in rows.values() for field, (kind, _) in row.items()}
    package.add_fields("zones", kinds)
    keys = {
        key: rows[zone]
        for key, zone in package.database.execute("SELECT rowid, zone FROM zones")
        if zone in rows
    }
    package.update(
        "zones", keys, {field: [row.get(field, (None, None))[1] for row in keys.values()] for field in kinds}
    )
