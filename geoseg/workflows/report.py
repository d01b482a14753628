"""`report`: count a record as it now stands, and write its exports and its page."""

# Users inspect these signatures, which name types that are slow to import.
from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoseg.buildings.description import ResultFiles
from geoseg.buildings.record import Record
from geoseg.defaults import EXPORTS
from geoseg.errors import InputError, as_path
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery
from geoseg.rasters.sources import PathLike, gdal_session
from geoseg.reports import styles
from geoseg.reports.counting import recount
from geoseg.reports.damage_page import write_damage_page
from geoseg.reports.pages import render
from geoseg.reports.totals import Totals
from geoseg.staging import check_outputs, drafting, file_ids
from geoseg.vectors.files import VectorLike
from geoseg.workflows import keywords_of
from geoseg.workflows.mapping import reopen_before, reopen_imagery
from geoseg.zones.zoning import Zoning, by_zones

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from matplotlib.axes import Axes

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Whatever is left out stays as the record has it."""

    zones: VectorLike | None = None
    zone_id: str | None = None
    zones_where: str | Sequence[str] | None = None
    group_by: str | None = None
    export: str | Sequence[str] = ()
    title: str | None = None
    date: str | None = None
    before_date: str | None = None
    credit: str | None = None

    @cached_property
    def zoning(self) -> Zoning | None:
        return by_zones(self.zones, self.zone_id, self.group_by, self.zones_where)

    @property
    def zone_files(self) -> list[Path]:
        return self.zoning.files if self.zoning else []

    @property
    def formats(self) -> list[str]:
        return _export_formats(self.export)

    def check_grid(self, grid: Grid, name: str) -> None:
        if self.formats and not grid.is_on_earth:
            raise InputError(f"{name}: is not georeferenced, so --export cannot give longitude and latitude")
        if self.zoning and not any(map(len, self.zoning.zones_on(grid).values())):
            logger.warning("No zone lies on the raster.")


@dataclass(frozen=True, repr=False)
class Report(Totals):
    """A record's totals and the files derived from it. `buildings` is the record, and `report` the page."""

    buildings: Path | None
    report: Path | None
    exports: list[Path]
    model: str | None
    model_limits: str | None

    def read_buildings(self, layer: str = "buildings") -> GeoDataFrame:
        """The buildings as they now stand in the record. With footprints, `layer` may be "unmatched"."""
        from geopandas import read_file  # slow to import

        if layer not in Record.open(Path(self)).layers:
            raise InputError(f"{self.buildings}: has no layer '{layer}'")
        return read_file(self.buildings, layer=layer)

    def read_zones(self) -> GeoDataFrame:
        """The zones with their own fields and their counts."""
        return self.read_buildings("zones")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the buildings by grade over their imagery, in its CRS."""
        from geoseg.reports.plot import plot_record

        with gdal_session():
            record = Record.open(Path(self))
            return plot_record(record, reopen_imagery(record), ax)

    def __fspath__(self) -> str:
        """A result stands for its record wherever a path is taken."""
        if self.buildings is None:
            raise InputError("this result has no GeoPackage, as it has neither buildings nor zones")
        return str(self.buildings)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.buildings or self.report}: {self.counts}>"

    def _repr_html_(self) -> str:
        return render("summary.html", result=self)


@keywords_of(ReportOptions)
def report(record: PathLike, **keywords: Any) -> Report:
    """Count `NAME_damage.gpkg` again, edits included, and rewrite its zones, exports and page.

    The keywords are the options of `geoseg report`.
    """
    options = ReportOptions(**keywords)
    with gdal_session():
        opened = Record.open(as_path(record, "the record"))
        files, exported = opened.files, opened.description.exports
        options.check_grid(opened.grid, str(opened.path))
        layers = {*opened.layers, "zones"} if options.zoning else opened.layers
        exports = files.exports(layers, {*exported, *options.formats}).values()
        own = files.exports(opened.layers, exported).values()
        for path in exports:
            if path not in own and path.exists():
                raise InputError(
                    f"{path} is not an export of {opened.path}, so it is not replaced. Move it away."
                )
        check_outputs([files.page, *exports], file_ids(options.zone_files), overwrite=True)
        imagery = reopen_imagery(opened)
        if opened.description.imagery and not imagery:
            logger.info("The imagery is gone or has changed, so the report has no pictures.")
        with drafting(files.record, [files.page, *exports], overwrite=True) as folder:
            before = reopen_before(opened, imagery)
            return write_report(opened, options, files.moved_to(folder), files, imagery, before)


def write_report(
    record: Record,
    options: ReportOptions,
    drafts: ResultFiles,
    files: ResultFiles,
    imagery: Imagery | None,
    before: Imagery | None = None,
    with_page: bool = True,
) -> Report:
    """Bring the record up to date, and write the `drafts` of its derived `files`."""
    said = {name: getattr(options, name) for name in ("title", "date", "before_date", "credit", "group_by")}
    description = replace(
        record.description,
        exports=tuple(_export_formats([*record.description.exports, *options.formats])),
        **{name: text for name, text in said.items() if text is not None},
    )
    if options.zoning:
        description = replace(description, group_by=options.group_by)
    counted = recount(replace(record, description=description), options.zoning)
    record = counted.record
    for (layer, _), path in drafts.exports(record.layers, description.exports).items():
        from geoseg.reports.exports import export_layer  # slow to import

        export_layer(record.path, layer, path, styles.grade_colours(record.scheme))
    if with_page:
        write_damage_page(drafts.page, counted, imagery, before)
    return Report(
        **vars(counted.totals),
        buildings=files.record if record.layers else None,
        report=files.page if with_page else None,
        exports=list(files.exports(record.layers, description.exports).values()),
        model=description.model,
        model_limits=description.card.limits,
    )


def _export_formats(formats: str | Sequence[str]) -> list[str]:
    text = formats if isinstance(formats, str) else ",".join(formats)
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := set(names) - {*EXPORTS, "all", ""}:
        raise InputError(f"--export takes {', '.join(EXPORTS)} or all, not {min(unknown)}")
    return [name for name in EXPORTS if name in names or "all" in names]
