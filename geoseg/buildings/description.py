"""What a record says about itself: all that is needed to report on it again."""

import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from affine import Affine
from rasterio.crs import CRS

from geoseg.errors import InputError
from geoseg.models.model import Card
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import Scheme

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Link:
    """Where an input lay. `relative` leads there from the record's folder. A URL is kept without secrets."""

    location: str
    relative: str | None = None

    @classmethod
    def to(cls, source: RasterSource, folder: Path) -> Link:
        if source.is_remote or not Path(source.location).exists():
            return cls(str(source))
        path = Path(source.location).resolve()
        with suppress(ValueError):  # on another drive
            return cls(str(path), Path(os.path.relpath(path, folder.resolve())).as_posix())
        return cls(str(path))

    @property
    def name(self) -> str:
        return RasterSource(self.relative or self.location).name

    def find(self, folder: Path) -> str | None:
        """Where it lies now, whether it moved along with the record, was put beside it, or stayed."""
        if RasterSource(self.location).is_remote:
            return self.location
        places = folder / (self.relative or self.name), Path(self.location), folder / self.name
        return next((str(path.resolve()) for path in places if path.exists()), None)


@dataclass(frozen=True)
class Description:
    """`grid` is the one that buildings were found on, and zones are placed on.

    `options` has the plain values of the options that the map was made with, by their keywords.
    `zones_digest` is that of the zones' shapes when their cover was last measured.
    """

    scheme: Scheme
    grid: Grid
    class_map: Link | None = None
    imagery: tuple[Link, ...] = ()
    before: tuple[Link, ...] = ()
    before_shift_m: tuple[float, float] | None = None
    input_gsd: float | None = None
    footprints: tuple[str, ...] = ()
    model: str | None = None
    model_link: Link | None = None
    card: Card = field(default_factory=Card)
    calibrated: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    title: str | None = None
    date: str | None = None
    before_date: str | None = None
    credit: str | None = None
    group_by: str | None = None
    exports: tuple[str, ...] = ()
    zones_digest: str | None = None
    regrading: dict[str, Any] | None = None

    def to_json(self) -> str:
        grid = self.grid
        stored = {"transform": grid.transform[:6], "crs": grid.crs and grid.crs.to_wkt()}
        fields = vars(self) | {"format_version": FORMAT_VERSION, "grid": vars(grid) | stored}
        return json.dumps(fields, default=asdict)

    @classmethod
    def from_json(cls, text: str, source: Path) -> Description:
        try:
            fields = json.loads(text)
            if fields.pop("format_version") > FORMAT_VERSION:
                raise InputError(f"{source}: was written by a newer geoseg; upgrade")
            fields = {
                key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
            }
            for key in "imagery", "before":
                fields[key] = tuple(Link(**link) for link in fields[key])
            for key in "class_map", "model_link":
                fields[key] = fields[key] and Link(**fields[key])
            fields["scheme"] = Scheme.from_dict(fields["scheme"], str(source))
            fields["grid"], fields["card"] = _grid(**fields["grid"]), Card(**fields["card"])
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{source}: its description is damaged: {error!r}") from error


def _grid(height: int, width: int, transform: list[float], crs: str | None, stated_pixel_m: Any) -> Grid:
    stated = tuple(stated_pixel_m) if stated_pixel_m else None
    return Grid(height, width, Affine(*transform), CRS.from_wkt(crs) if crs else None, stated)


@dataclass(frozen=True)
class ResultFiles:
    """The files of one result, which lie beside its record and share its name."""

    record: Path

    @classmethod
    def named(cls, folder: Path, name: str) -> ResultFiles:
        return cls(folder / f"{name}_damage.gpkg")

    @property
    def name(self) -> str:
        return self.record.stem.removesuffix("_damage")

    @property
    def class_map(self) -> Path:
        return self.record.with_name(f"{self.name}_classes.tif")

    @property
    def scores(self) -> Path:
        return self.record.with_name(f"{self.name}_scores.tif")

    @property
    def page(self) -> Path:
        return self.record.with_name(f"{self.name}_report.html")

    def export(self, layer: str, kind: str) -> Path:
        return self.record.with_name(f"{self.name}_{layer}.{kind}")

    def exports(self, layers: Iterable[str], kinds: Collection[str]) -> dict[tuple[str, str], Path]:
        """Each export's path, by its layer and its kind."""
        return {(layer, kind): self.export(layer, kind) for layer in layers for kind in kinds}

    def moved_to(self, folder: Path) -> ResultFiles:
        return ResultFiles(folder / self.record.name)
