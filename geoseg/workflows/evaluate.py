"""`evaluate`: predictions and truth in, an audit per zone and group out."""

import html
import json
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rasterio._io import DatasetReaderBase

from geoseg import defaults
from geoseg.buildings.assembly import check_min_area
from geoseg.buildings.record import Record
from geoseg.data.samples import Where, plain_name
from geoseg.errors import InputError, as_path
from geoseg.evaluation.audit import Audit, audit
from geoseg.evaluation.matching import Matches, by_samples, labelled_images, match
from geoseg.evaluation.pairs import LabelOptions, Pair, open_pairs
from geoseg.inference.dask_cluster import Cluster, Scheduler, connected
from geoseg.models.loading import find_model
from geoseg.rasters.sources import PathLike, RasterSource, gdal_session
from geoseg.reports.audit_page import write_audit_page
from geoseg.reports.audit_tables import audit_rows, write_audit_csv, write_audit_layers
from geoseg.schemes import Scheme, SchemeLike, load_scheme
from geoseg.staging import check_outputs, drafting, file_ids
from geoseg.vectors.files import VectorFile, VectorLike, optional_vector
from geoseg.workflows import keywords_of
from geoseg.workflows.progress import ProgressCallback, reporter
from geoseg.zones.zoning import Zoning, by_zones

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Evaluation(Audit):
    """The first prediction's audit, with those of the `others`. Files `left_out` had no counterpart."""

    others: list[Audit]
    classes: list[str]
    left_out: list[str]
    files: list[Path]
    format_version: int = FORMAT_VERSION

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row per prediction and region, as in the CSV file."""
        import pandas  # slow to import

        return pandas.DataFrame(audit_rows([self, *self.others]))

    def confusion_matrix(self) -> Any:
        """A pandas DataFrame of pixels, with a row per true class and a column per mapped class."""
        import pandas

        return pandas.DataFrame(
            self.overall.confusion,
            index=pandas.Index(self.classes, name="truth"),
            columns=pandas.Index(self.classes, name="mapped"),
        )

    def read_zones(self) -> Any:
        """A GeoDataFrame of the zones, with the first prediction's figures."""
        import geopandas

        if not self.zones:
            raise InputError("this audit has no zones. Give zones= to evaluate.")
        return geopandas.read_file(next(path for path in self.files if path.suffix == ".gpkg"), layer="zones")

    def __repr__(self) -> str:
        return f"<Evaluation of {self.prediction}: {self.finding}>"

    def _repr_html_(self) -> str:
        frame = self.to_dataframe().set_index(["prediction", "level", "name"]).query("pixels > 0")
        shown = frame.filter(["damaged", "missed", "flagged_wrongly", "miou"])
        table = shown.to_html(max_rows=12, float_format="{:.2f}".format, index_names=False)
        return f"<p>{html.escape(self.finding)}</p>{table}"


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """The keywords of `evaluate`."""

    zones: VectorLike | None = None
    zone_id: str | None = None
    zones_where: str | Sequence[str] | None = None
    group_by: str | None = None
    table: PathLike | None = None
    where: Where | None = None
    classes: SchemeLike | None = None
    merge: SchemeLike | None = None
    class_field: str | None = None
    area: VectorLike | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None
    before: bool = True
    min_area: float | None = None
    block_size: float | None = None
    device: str = "auto"
    precision: str = "auto"
    scheduler: Scheduler = None
    overwrite: bool = False
    progress: ProgressCallback | None = None

    @cached_property
    def zoning(self) -> Zoning | None:
        return by_zones(self.zones, self.zone_id, self.group_by, self.zones_where)

    @property
    def table_file(self) -> Path | None:
        return None if self.table is None else as_path(self.table, "table")

    def reading(self, truth: VectorFile) -> LabelOptions:
        return LabelOptions(
            classes=load_scheme(self.classes) if self.classes else None,
            merge=load_scheme(self.merge) if self.merge else None,
            class_field=self.class_field,
            truth=truth,
            area=optional_vector(self.area, "area"),
            gsd=self.gsd,
        )


@dataclass(frozen=True)
class AuditFiles:
    folder: Path
    name: str
    has_zones: bool

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}_audit.{suffix}"

    @property
    def written(self) -> list[Path]:
        suffixes = ["html", "json", "csv", "gpkg"] if self.has_zones else ["html", "json", "csv"]
        return list(map(self.path, suffixes))

    @property
    def stale(self) -> list[Path]:
        """The zones of an earlier audit of this name."""
        return [] if self.has_zones or not self.path("gpkg").exists() else [self.path("gpkg")]


@keywords_of(AuditOptions)
def evaluate(predictions: Any, truth: Any, output: PathLike = ".", **keywords: Any) -> Evaluation:
    """Score predictions against `truth`, and write `NAME_audit.*` into `output`.

    `predictions` is one or a list of: a record, a class map, a folder of them, or a model. Besides a path,
    a prediction or the truth may be an earlier result, an open rasterio dataset or a GeoDataFrame.
    The keywords are the options of `geoseg evaluate`.
    """
    options = AuditOptions(**keywords)
    listed = predictions if isinstance(predictions, list | tuple) else [predictions]
    if not listed:
        raise InputError("give at least one prediction")
    if as_path(output, "output").is_file():
        raise InputError(f"-o {output}: is a file, and evaluate writes into a folder")
    check_min_area(options.min_area or 0)
    given = [_Input.of(prediction, "prediction") for prediction in listed]
    true = _Input.of(truth, "truth")
    if true.file.frame is None and not true.path.exists():
        raise InputError(f"{true.path}: no such file or folder")
    reading, names = options.reading(true.file), _names([each.path for each in given])
    files = AuditFiles(Path(output), plain_name(given[0].path.resolve()), options.zoning is not None)
    inputs = [*(each.file for each in given), true.file, options.table_file, reading.area]
    inputs.append(options.zoning.source if options.zoning else None)
    protected = file_ids([Path(path) for path in inputs if path])
    check_outputs([*files.written, *files.stale], protected, options.overwrite)
    with (
        gdal_session(),
        connected(options.scheduler) as cluster,
        drafting(files.path("json"), files.written, options.overwrite, files.stale) as drafts,
    ):
        matches = {
            name: _matches(prediction.file, true.path, options, drafts / str(number), cluster)
            for number, (name, prediction) in enumerate(zip(names, given, strict=True))
        }
        return write_audit(matches, reading, options, files, drafts, cluster)


@dataclass(frozen=True)
class _Input:
    """A prediction or the truth as a file. The copy of an open dataset lasts as long as its `raster`."""

    file: VectorFile
    raster: RasterSource | None = field(default=None, repr=False)

    @classmethod
    def of(cls, given: Any, option: str) -> _Input:
        if isinstance(given, DatasetReaderBase):
            raster = RasterSource.of(given, option)
            return cls(VectorFile(raster.location, option=option), raster)
        if is_dataclass(given) and not isinstance(given, VectorFile):  # a result of predict, report or train
            paths = (getattr(given, name, None) for name in ("buildings", "class_map", "model"))
            given = next(filter(None, paths), given)
        if not isinstance(given, str | os.PathLike) and not hasattr(given, "geometry"):
            raise InputError(
                f"the {option} must be a path, a result, an open rasterio dataset or a GeoDataFrame, "
                f"not {type(given).__name__}"
            )
        return cls(VectorFile.of(given, option))

    @property
    def path(self) -> Path:
        return Path(self.file)


def _matches(
    prediction: VectorFile, truth: Path, options: AuditOptions, scratch: Path, cluster: Cluster | None
) -> Matches:
    table = options.table_file
    if prediction.frame is not None:
        return match(_as_record(prediction, scratch), truth, table, options.where)
    if find_model(prediction.path) is None:
        return match(Path(prediction), truth, table, options.where)
    # These bring the runtime, which is slow to import.
    from geoseg.workflows.mapping import MapOptions
    from geoseg.workflows.sample_maps import map_samples

    samples = labelled_images(truth, table, options.where)
    if options.zoning is None:
        by_samples(samples, options.group_by)  # a wrong field fails before the long work
    if not options.before:
        samples = [replace(sample, before=None) for sample in samples]
    mapping = MapOptions(
        model=prediction.path,
        gsd=options.gsd,
        bands=options.bands,
        min_area=defaults.MIN_AREA_M2 if options.min_area is None else options.min_area,
        device=options.device,
        precision=options.precision,
        scheduler=cluster and cluster.client,
    )
    mapped = map_samples(samples, scratch, mapping, options.progress)
    return Matches([files.class_map for files in mapped], samples, [])


def _as_record(buildings: VectorFile, folder: Path) -> Path:
    folder.mkdir()
    path = folder / "buildings.gpkg"
    with buildings.reading():
        buildings.frame.to_file(path, layer="buildings")
    if Record.find(path) is None:
        raise InputError(f"{buildings}: lacks the fields that a result's read_buildings() has")
    return path


def write_audit(
    matches: dict[str, Matches],
    reading: LabelOptions,
    options: AuditOptions,
    files: AuditFiles,
    drafts: Path,
    cluster: Cluster | None = None,
) -> Evaluation:
    """Count, score, and write drafts of the `files` into the folder `drafts`."""
    opened, scheme = _pairs(matches, reading)
    pairs = {name: [pair for pair in found if pair.is_labelled] for name, found in opened.items()}
    for name, found in pairs.items():
        if not found:
            within = f" within {reading.area}" if reading.area else ""
            raise InputError(f"{name} and {reading.truth} do not overlap{within}")
    _check_comparable(pairs)
    samples = [pair.sample for pair in next(iter(pairs.values()))]
    zoning = options.zoning or by_samples(samples, options.group_by)
    unlabelled = [pair.prediction for found in opened.values() for pair in found if not pair.is_labelled]
    left_out = sorted({path.name for found in matches.values() for path in (*found.left_out, *unlabelled)})
    if left_out:
        logger.warning(
            "%d files have no counterpart and are left out, such as %s.", len(left_out), left_out[0]
        )
    show = reporter(options.progress)
    first, *others = audits = audit(
        pairs, scheme, zoning, options.min_area, options.block_size, show, cluster
    )
    result = Evaluation(
        **vars(first), others=others, classes=scheme.names, left_out=left_out, files=files.written
    )
    draft = replace(files, folder=drafts).path
    truth = Path(reading.truth).resolve().name
    write_audit_page(draft("html"), audits, next(iter(pairs.values())), truth, scheme, zoning, left_out)
    # Audits get shared, so only the files' names are kept.
    stored = vars(result) | {"files": [path.name for path in files.written]}
    draft("json").write_text(json.dumps(stored, default=vars, ensure_ascii=False) + "\n", encoding="utf-8")
    write_audit_csv(draft("csv"), audits)
    if files.has_zones:
        write_audit_layers(draft("gpkg"), audits, zoning)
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


def _names(predictions: Sequence[Path]) -> list[str]:
    """The ends of the paths, as short as keeps them apart."""
    paths = [path.resolve() for path in predictions]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]}: is given twice")
    length = 1
    while len({path.parts[-length:] for path in paths}) < len(paths):
        length += 1
    return ["/".join(path.parts[-length:]) for path in paths]
