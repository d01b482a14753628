"""`evaluate`: predictions and truth in, an audit per zone and group out."""

import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from geoseg import defaults
from geoseg.buildings.assembly import check_min_area
from geoseg.data.samples import Where, plain_name
from geoseg.errors import InputError
from geoseg.evaluation.audit import Audit, audit
from geoseg.evaluation.matching import Matches, by_samples, labelled_images, match
from geoseg.evaluation.pairs import LabelOptions, Pair, open_pairs
from geoseg.inference.dask_cluster import Cluster, Scheduler, connected
from geoseg.models.loading import find_model
from geoseg.rasters.sources import PathLike, gdal_session, optional_path
from geoseg.reports.audit_page import write_audit_page
from geoseg.reports.audit_tables import write_audit_csv, write_audit_layers
from geoseg.schemes import Scheme, SchemeLike
from geoseg.staging import check_outputs, file_ids, staged
from geoseg.vectors.files import VectorFile, optional_vector
from geoseg.workflows.progress import ProgressCallback, reporter
from geoseg.zones.zoning import Zoning, by_zones

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Evaluation(Audit):
    """The first prediction's audit, with those of the `others`. Files `left_out` had no counterpart."""

    others: list[Audit]
    classes: list[str]
    left_out: list[str]
    files: list[Path]
    format_version: int = FORMAT_VERSION


def evaluate(
    predictions: PathLike | Sequence[PathLike],
    truth: PathLike,
    output: PathLike = ".",
    *,
    zones: PathLike | None = None,
    zone_id: str | None = None,
    group_by: str | None = None,
    table: PathLike | None = None,
    where: Where | None = None,
    classes: SchemeLike | None = None,
    merge: SchemeLike | None = None,
    class_field: str | None = None,
    area: PathLike | None = None,
    gsd: float | None = None,
    min_area: float = defaults.MIN_AREA_M2,
    block_size: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: Scheduler = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Score class maps, folders of them or models against `truth`, and write `NAME_audit.*` into `output`.

    The keywords are the options of `geoseg evaluate`.
    """
    given = [predictions] if isinstance(predictions, str | os.PathLike) else list(predictions)
    if not given:
        raise InputError("give at least one prediction")
    check_min_area(min_area)
    reading = replace(
        LabelOptions.of(classes, merge),
        class_field=class_field,
        truth=VectorFile.of(truth, "truth"),
        area=optional_vector(area, "area"),
        gsd=gsd,
    )
    outputs = audit_files(Path(output), plain_name(Path(given[0]).resolve()), bool(zones))
    check_outputs(
        outputs, file_ids([Path(path) for path in (*given, truth, zones, table, area) if path]), overwrite
    )
    zoning = by_zones(zones, zone_id, group_by) or group_by
    with gdal_session(), connected(scheduler) as cluster, staged(outputs, overwrite) as drafts:
        matches = {}
        for number, (name, prediction) in enumerate(zip(_names(given), given, strict=True)):
            if find_model(prediction) is None:
                matches[name] = match(Path(prediction), Path(truth), optional_path(table), where)
                continue
            from geoseg.workflows.sample_maps import (
                map_samples,  # brings the runtime, which is slow to import
            )

            samples = labelled_images(Path(truth), optional_path(table), where)
            if not zones:
                by_samples(samples, group_by)  # a wrong field fails before the long work
            running = {"device": device, "precision": precision, "scheduler": cluster and cluster.client}
            maps = map_samples(
                prediction, samples, drafts[0].with_name(str(number)), gsd, progress, **running
            )
            matches[name] = Matches(maps, samples, [])
        return write_audit(
            matches, Path(truth), zoning, reading, outputs, drafts, min_area, block_size, progress, cluster
        )


def audit_files(folder: Path, name: str, with_zones: bool) -> list[Path]:
    if folder.is_file():
        raise InputError(f"-o {folder}: is a file, and evaluate writes into a folder")
    return [folder / f"{name}_audit.{suffix}" for suffix in ["html", "json", "csv", *["gpkg"] * with_zones]]


def write_audit(
    matches: dict[str, Matches],
    truth: Path,
    zoning: Zoning | str | None,
    reading: LabelOptions,
    outputs: list[Path],
    drafts: Sequence[Path],
    min_area: float,
    block_size: float | None,
    progress: ProgressCallback | None,
    cluster: Cluster | None = None,
) -> Evaluation:
    """Count, score, and write the `drafts` of the `audit_files`. `breakdown` may be a table's column."""
    opened, scheme = _pairs(matches, reading)
    pairs = {name: [pair for pair in found if pair.is_labelled] for name, found in opened.items()}
    for name, found in pairs.items():
        if not found:
            raise InputError(
                f"{name} and {truth} do not overlap" + f" within {reading.area}" * bool(reading.area)
            )
    _check_comparable(pairs)
    if not isinstance(zoning, Zoning):
        zoning = by_samples([pair.sample for pair in next(iter(pairs.values()))], zoning)
    unlabelled = [pair.class_map for found in opened.values() for pair in found if not pair.is_labelled]
    left_out = sorted({path.name for found in matches.values() for path in (*found.left_out, *unlabelled)})
    if left_out:
        logger.warning(
            "%d files have no counterpart and are left out, such as %s.", len(left_out), left_out[0]
        )
    first, *others = audits = audit(pairs, scheme, zoning, min_area, block_size, reporter(progress), cluster)
    result = Evaluation(**vars(first), others=others, classes=scheme.names, left_out=left_out, files=outputs)
    page, record, table, *layers = drafts
    write_audit_page(page, audits, truth.resolve().name, scheme, zoning, left_out)
    # Audits get shared, so only the files' names are kept.
    stored = vars(result) | {"files": [path.name for path in outputs]}
    record.write_text(json.dumps(stored, default=vars, ensure_ascii=False) + "\n", encoding="utf-8")
    write_audit_csv(table, audits)
    for path in layers:
        write_audit_layers(path, audits, zoning)
    return result


def _pairs(matches: dict[str, Matches], reading: LabelOptions) -> tuple[dict[str, list[Pair]], Scheme]:
    opened = {name: open_pairs(found.maps, found.samples, reading) for name, found in matches.items()}
    (first, (_, scheme)), *others = opened.items()
    for name, (_, own) in others:
        if own.names != scheme.names:
            raise InputError(f"{name}: its class scheme differs from {first}'s. Give --classes and --merge.")
    return {name: pairs for name, (pairs, _) in opened.items()}, scheme


def _check_comparable(predictions: dict[str, list[Pair]]) -> None:
    def images(pairs: list[Pair]) -> list[object]:
        return [(pair.sample.labels, len(pairs) > 1 and pair.sample.name) for pair in pairs]

    (first, expected), *others = predictions.items()
    for name, pairs in others:
        if images(pairs) != images(expected):
            raise InputError(f"{name} and {first} do not cover the same images, so they cannot be compared")


def _names(predictions: Sequence[PathLike]) -> list[str]:
    """The ends of the paths, as short as keeps them apart."""
    paths = [Path(path).resolve() for path in predictions]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]}: is given twice")
    length = 1
    while len({path.parts[-length:] for path in paths}) < len(paths):
        length += 1
    return ["/".join(path.parts[-length:]) for path in paths]
