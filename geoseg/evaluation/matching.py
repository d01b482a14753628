"""Finding the truth for each class map or image."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from geoseg.data.layouts import RASTER_SUFFIXES, data_set, files_in
from geoseg.data.samples import Sample, Where, chosen, described, find_table, plain_name, values_of
from geoseg.errors import InputError
from geoseg.vectors.files import VECTOR_SUFFIXES
from geoseg.zones.zoning import Zoning, members_by_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matches:
    """`maps` are class maps or records. `left_out` has those with no truth, and the truth with none."""

    maps: list[Path]
    samples: list[Sample]
    left_out: list[Path]


def labelled_images(data: Path, table: Path | None, where: Where | None) -> list[Sample]:
    """The samples to run a model on: those kept from training, if the data set says which."""
    samples = data_set(data, table=table) if data.is_dir() else []
    if not samples:
        raise InputError(
            f"{data}: to score a model, give a data set of images with labels, such as images/ and masks/"
        )
    samples = sorted(chosen(samples, where), key=lambda sample: sample.name)
    kept = [sample for sample in samples if sample.split in ("val", "test")]
    if kept and len(kept) < len(samples):
        logger.info(
            "Scoring the %d val and test images, and not the %d others.", len(kept), len(samples) - len(kept)
        )
    elif not kept and any(sample.split for sample in samples):
        logger.warning("These are training images. A model that has seen them scores too well on them.")
    return kept or samples


def match(prediction: Path, truth: Path, table: Path | None, where: Where | None) -> Matches:
    if not prediction.exists():
        raise InputError(f"{prediction}: no such file or folder")
    maps = {plain_name(prediction): prediction}
    if prediction.is_dir():
        records = {plain_name(path): path for path in sorted(prediction.glob("*_damage.gpkg"))}
        maps = files_in(prediction, only="classes") or records or files_in(prediction)
    if not maps:
        raise InputError(f"{prediction}: holds neither class maps nor a model")
    if not truth.is_dir() or truth.suffix.lower() in VECTOR_SUFFIXES:
        found = [Sample(path, truth, paired=False) for path in maps.values()]
        samples = chosen(described(found, table or find_table(truth.parent)), where)
        return Matches([sample.image for sample in samples], samples, [])

    masks = (Sample(path, path) for path in files_in(truth, RASTER_SUFFIXES + VECTOR_SUFFIXES).values())
    found = data_set(truth, table=table) or described(list(masks), table or find_table(truth))
    wanted = chosen(found, where)
    samples = _named(wanted, sorted(maps))
    if not samples:
        raise InputError(f"{truth}: has no labels named like the class maps, such as '{next(iter(maps))}'")
    known, splits = {sample.name for sample in found}, {sample.split for sample in samples}
    left_out = [path for name, path in maps.items() if name not in known]
    if prediction.is_dir():
        left_out += [s.labels for s in wanted if s.labels and s.split in splits and s.name not in maps]
    # A mask may lie on any grid, so long as it overlaps.
    samples = [replace(sample, paired=not sample.has_mask) for sample in samples]
    return Matches([maps[sample.name] for sample in samples], samples, left_out)


def _named(samples: Sequence[Sample], names: Sequence[str]) -> list[Sample]:
    by_name = defaultdict(list)
    for sample in samples:
        by_name[sample.name].append(sample)
    for name in names:
        if len(by_name[name]) > 1:
            first, second, *_ = (sample.labels for sample in by_name[name])
            raise InputError(
                f"both {first} and {second} could be the truth for '{name}'. Give one split's folder."
            )
    return [sample for name in names for sample in by_name[name]]


def by_samples(samples: Sequence[Sample], group_field: str | None) -> Zoning:
    """Without `group_field`, the groups are those that the data set itself has, if any."""
    if not group_field and not all(sample.attributes.get("group") for sample in samples):
        return Zoning()
    return Zoning(groups=dict(sorted(members_by_name(values_of(samples, group_field or "group")).items())))
