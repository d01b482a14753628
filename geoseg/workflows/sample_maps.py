"""Running a model over a data set's images, for an audit."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from geoseg.data.samples import Sample
from geoseg.errors import BatchError
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import PathLike, RasterSource
from geoseg.workflows.predict import predict
from geoseg.workflows.progress import ProgressCallback


def map_samples(
    model: PathLike,
    samples: Sequence[Sample],
    folder: Path,
    gsd: float | None,
    progress: ProgressCallback | None,
    **running: Any,
) -> list[Path]:
    """Each sample's class map, in `folder` or, where images share a name, in a folder below it."""
    batches: dict[tuple[float | None, int], list[Path]] = defaultdict(list)
    namesakes: dict[str, int] = {}
    for sample in samples:
        with RasterSource(str(sample.image)).opened() as dataset:
            stated = None if Grid.of(dataset).pixel_size_m() else sample.gsd
        name = sample.image.stem.casefold()
        namesakes[name] = namesakes.get(name, 0) + 1
        batches[gsd or stated, namesakes[name]].append(sample.image)
    maps: dict[Path, Path] = {}
    for (scale, copy), images in batches.items():
        output = folder if copy == 1 else folder / str(copy)
        try:
            results = predict(
                images, output, model=model, gsd=scale, overwrite=True, progress=progress, **running
            )
        except BatchError as error:
            raise error.failures[0][1] from None
        maps |= {image: result.class_map for image, result in zip(images, results, strict=True)}
    return [maps[sample.image] for sample in samples]
