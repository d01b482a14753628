"""Putting a new result in place of an earlier one, with no review lost and no stale file left."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from geoseg.buildings.assembly import BuildingOptions
from geoseg.buildings.carrying import carry_reviews, check_reviews_fit
from geoseg.buildings.description import ResultFiles
from geoseg.buildings.record import Record
from geoseg.schemes import Scheme
from geoseg.staging import FileId, check_outputs, drafting, file_ids
from geoseg.workflows.progress import ProgressCallback
from geoseg.workflows.report import ReportOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DeliveryOptions(BuildingOptions, ReportOptions):
    """The options that `predict` and `vectorize` share."""

    overwrite: bool = False
    progress: ProgressCallback | None = None


@dataclass(frozen=True)
class Delivery:
    """`stale` are the files of the earlier result that the new one has no counterpart for."""

    files: ResultFiles
    outputs: list[Path]
    stale: list[Path]
    options: DeliveryOptions

    @classmethod
    def plan(
        cls,
        files: ResultFiles,
        own_outputs: Sequence[Path],
        scheme: Scheme,
        options: DeliveryOptions,
        inputs: Collection[FileId],
    ) -> Delivery:
        """Check all that can be checked before the long work. The record and exports join `own_outputs`."""
        layers = options.building_layers(scheme) + (["zones"] if options.zoning else [])
        outputs = [*own_outputs, *files.exports(layers, options.formats).values()]
        outputs += [files.record] if layers else []
        inputs = {*inputs, *file_ids([*options.footprint_files, *options.zone_files])}
        check_outputs(outputs, inputs, options.overwrite)
        stale = []
        if earlier := Record.find(files.record):
            check_reviews_fit(earlier, scheme)
            derived = [
                files.record,
                files.page,
                files.scores,
                *files.exports(earlier.layers, earlier.description.exports).values(),
            ]
            stale = [path for path in derived if path not in outputs and not file_ids([path]) & inputs]
            check_outputs(stale, (), options.overwrite)
        return cls(files, outputs, stale, options)

    @contextmanager
    def drafting(self) -> Iterator[ResultFiles]:
        """Yield the drafts, which become the result on success."""
        with drafting(self.files.record, self.outputs, self.options.overwrite, self.stale) as folder:
            yield self.files.moved_to(folder)

    def carry_reviews(self, record: Record) -> None:
        """From the record that is being replaced, and from any that was given as footprints."""
        for path in self.files.record, *self.options.footprint_files:
            earlier = Record.find(path)
            if earlier and (count := carry_reviews(earlier, record, keep_all=path == self.files.record)):
                logger.info("%d reviews were carried over from %s.", count, path)
