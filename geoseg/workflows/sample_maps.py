"""Running a model over a data set's images, for an audit."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from geoseg.buildings.description import ResultFiles
from geoseg.data.samples import Sample
from geoseg.inference.dask_cluster import connected
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import PathLike, RasterSource
from geoseg.staging import drafting
from geoseg.workflows.mapping import MapOptions, choose_executor, plan_maps, write_map
from geoseg.workflows.progress import ProgressCallback, reporter


def map_samples(
    model: PathLike,
    samples: Sequence[Sample],
    folder: Path,
    gsd: float | None,
    progress: ProgressCallback | None,
    **running: Any,
) -> list[Path]:
    """Each sample's class map, with its record beside it. Images that share a name go below `folder`."""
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
        options = MapOptions(model=model, gsd=scale, **running)
        planned, failures = plan_maps([RasterSource(str(image)) for image in images], options)
        if failures:
            raise failures[0][1]
        with connected(options.scheduler) as cluster:
            executor = choose_executor(planned, options, cluster)
            for done, (image, each) in enumerate(zip(images, planned, strict=True), 1):
                files = ResultFiles.named(output, image.stem)
                with drafting(files.record, [files.class_map, files.record], True) as scratch:
                    write_map(
                        each,
                        executor,
                        options,
                        files.moved_to(scratch),
                        output,
                        scratch / "blocks",
                        lambda *_: None,
                    )
                reporter(progress)(image.stem, done, len(images))
                maps[image] = files.class_map
    return [maps[sample.image] for sample in samples]
