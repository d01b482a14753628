"""Running a model over a data set's images: for an audit, or for buildings that points can grade."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from geoseg.buildings.description import ResultFiles
from geoseg.data.polygons import holds_points
from geoseg.data.samples import Sample
from geoseg.errors import InputError
from geoseg.inference.comparing import check_comparable
from geoseg.inference.dask_cluster import connected
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import RasterSource
from geoseg.staging import drafting
from geoseg.vectors.files import VectorFile, VectorLike
from geoseg.workflows.mapping import MapOptions, PlannedMap, choose_executor, plan_maps, write_map
from geoseg.workflows.progress import ProgressCallback, reporter

logger = logging.getLogger(__name__)


def map_samples(
    samples: Sequence[Sample], folder: Path, options: MapOptions, progress: ProgressCallback | None
) -> list[ResultFiles]:
    """Each sample's class map and record, and no report. Images that share a name go below `folder`."""
    own_options = [_options_for(sample, options) for sample in samples]
    planned: list[PlannedMap] = []
    for sample, own in zip(samples, own_options, strict=True):
        reporter(progress)("Checking the images", len(planned), len(samples))
        found, failures = plan_maps([RasterSource(str(sample.image))], own)
        if failures:
            raise failures[0][1]
        planned += found
    if pairs := sum(own.before is not None for own in own_options):
        logger.info("%d of the %d images are compared with their before images.", pairs, len(samples))
    done, total = 0, sum(each.job.plan.window_count for each in planned)
    namesakes: Counter[str] = Counter()
    results = []
    with connected(options.scheduler) as cluster:
        executor = choose_executor(planned, options, cluster)
        for each, own in zip(planned, own_options, strict=True):
            name = each.source.stem

            def show(windows: int, _stage: str, name: str = name, earlier: int = done) -> None:
                reporter(progress)(name, earlier + windows, total)

            namesakes[name.casefold()] += 1
            copy = namesakes[name.casefold()]
            files = ResultFiles.named(folder if copy == 1 else folder / str(copy), name)
            with drafting(files.record, [files.class_map, files.record], True) as scratch:
                drafts = files.moved_to(scratch)
                write_map(each, executor, own, drafts, files.record.parent, scratch / "blocks", show)
            results.append(files)
            done += each.job.plan.window_count
    return results


def _options_for(sample: Sample, options: MapOptions) -> MapOptions:
    with RasterSource(str(sample.image)).opened() as dataset:
        stated = None if Grid.of(dataset).pixel_size_m() else sample.gsd
    before = None
    with suppress(InputError):  # a model that grades no buildings sees each image alone
        check_comparable(options.loaded_model)
        before = sample.before
    own = replace(options, gsd=options.gsd or stated, before=before)
    vars(own)["loaded_model"] = options.loaded_model  # or it would be read again for each image
    return own


def with_outlines(
    samples: Sequence[Sample],
    labels: VectorFile | None,
    footprints: VectorLike | None,
    folder: Path,
    options: MapOptions,
    progress: ProgressCallback | None,
) -> list[Sample]:
    """Samples whose labels are points get `footprints` to grade, or else the buildings that a model finds."""
    reading = labels or VectorFile("", option="labels")
    files = {sample.labels for sample in samples if sample.has_shapes}
    of_points = {path for path in files if path and holds_points(replace(reading, path=path))}
    pointed = [sample for sample in samples if sample.labels in of_points]
    if footprints is not None and not pointed:
        raise InputError("--footprints are for labels that are points to grade, and these labels are not")
    if not pointed:
        return list(samples)
    if footprints is None:
        logger.info("The labels are points, so they grade the buildings that %s finds.", options.model)
        found = [VectorFile(each.record) for each in map_samples(pointed, folder, options, progress)]
    else:
        found = [VectorFile.of(footprints, "footprints")] * len(pointed)
    outlines = {sample.image: own for sample, own in zip(pointed, found, strict=True)}
    return [replace(sample, outlines=outlines.get(sample.image)) for sample in samples]
