"""A class map and its truth, ready to be read on the map's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from geoseg.arrays import Array
from geoseg.data.labels import Labels, label_scheme, open_labels, with_masks_checked
from geoseg.data.polygons import PolygonFiles, PolygonLabels
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.rasters.grid import NOWHERE, Grid, usable_grid
from geoseg.rasters.masks import are_black_and_white, open_mask, scheme_in
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import Scheme, SchemeLike, class_key, load_scheme
from geoseg.vectors.files import VectorFile


@dataclass(frozen=True, eq=False)
class Pair:
    """The merge tables lead from each side's channels to those of the scheme that is scored."""

    class_map: Path
    sample: Sample
    grid: Grid
    predicted: Labels
    predicted_merge: bytes
    truth: Labels
    truth_merge: bytes
    area: Array | None

    @property
    def is_labelled(self) -> bool:
        """A file of polygons with none on this map does not show that it is empty, unless an area says so."""
        if self.area is None or not isinstance(self.truth, PolygonLabels):
            return self.truth.box != NOWHERE
        return len(self.area) > 0


@dataclass(frozen=True)
class LabelOptions:
    """What the files leave unsaid, and the scheme to merge both sides into."""

    classes: Scheme | None = None
    merge: Scheme | None = None
    class_field: str | None = None
    truth: VectorFile = field(default_factory=lambda: VectorFile("", option="truth"))
    area: VectorFile | None = None
    gsd: float | None = None

    @classmethod
    def of(cls, classes: SchemeLike | None, merge: SchemeLike | None) -> "LabelOptions":
        return cls(load_scheme(classes) if classes else None, load_scheme(merge) if merge else None)


def open_pairs(
    maps: Sequence[Path], samples: Sequence[Sample], reading: LabelOptions
) -> tuple[list[Pair], Scheme]:
    """Pair each class map with its sample's labels. Returns the scheme that they are compared in."""
    files, stored = (
        PolygonFiles(reading.truth, reading.class_field, reading.area),
        [scheme_in(RasterSource(str(path))) for path in maps],
    )
    samples = with_masks_checked(samples)
    black_and_white = are_black_and_white(RasterSource(str(path)) for path in maps)
    truth = reading.classes or label_scheme(samples, stored[0], files)
    scheme, pairs = reading.merge or truth, []
    for path, sample, own in zip(maps, samples, stored, strict=True):
        predicted = own or truth
        if not reading.merge and set(map(class_key, predicted.names)) != set(map(class_key, truth.names)):
            raise InputError(
                f"{path}: its class scheme ({', '.join(predicted.names)}) differs from the truth's "
                f"({', '.join(truth.names)}). To compare them in one that includes both, give --merge."
            )
        with RasterSource(str(path)).opened() as dataset:
            if own is None and dataset.count > 1:
                raise InputError(f"{path}: has {dataset.count} bands, and a class map has one")
            grid = usable_grid(dataset, str(path), reading.gsd)
        if grid.pixel_size_m() is None and sample.gsd:
            grid = replace(grid, stated_pixel_m=(sample.gsd, sample.gsd))
        labels = (
            open_mask(RasterSource(str(path)), grid, grid, predicted, black_and_white=black_and_white),
            open_labels(sample, grid, grid, truth, files),
        )
        area = files.area_on(grid)
        merges = predicted.merge_table(scheme), truth.merge_table(scheme)
        pairs.append(Pair(path, sample, grid, labels[0], merges[0], labels[1], merges[1], area))
    return pairs, scheme
