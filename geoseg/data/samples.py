"""An image with its labels."""

import csv
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from geoseg.buildings.description import ResultFiles
from geoseg.errors import InputError
from geoseg.schemes import class_key
from geoseg.vectors.files import VECTOR_SUFFIXES, VectorFile
from geoseg.zones.zoning import one_spelling

logger = logging.getLogger(__name__)

TABLE = "tiles.csv"
_SPLITS = {
    **dict.fromkeys(["train", "training", "tier1", "tier3"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing", "hold", "holdout"], "test"),
}
# A GeoDataFrame has a name with no suffix.
_SHAPE_SUFFIXES = (*VECTOR_SUFFIXES, ".csv", ".gz", "")
_PART_FOLDERS = ("images", "masks", "labels", "urban", "rural")

Where = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Sample:
    """`paired` labels were made for this image and cover all of it.

    `before` shows the same place before the event, on any grid. `outlines` has the buildings that labels
    given as points grade. A `black_and_white` mask is of a set that holds only 0 and 255.
    """

    image: Path
    labels: Path | None
    paired: bool = True
    split: str | None = None
    gsd: float | None = None
    scheme: str | None = None
    touching: Path | None = None
    before: Path | None = None
    outlines: VectorFile | None = None
    black_and_white: bool = False
    attributes: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The same for an image, its mask, its class map and its record."""
        return plain_name(self.image)

    @property
    def is_xbd(self) -> bool:
        return self.labels is not None and self.labels.name.endswith("_disaster.json")

    @property
    def has_mask(self) -> bool:
        return self.labels is not None and self.labels.suffix.lower() not in _SHAPE_SUFFIXES

    @property
    def has_shapes(self) -> bool:
        """Whether its labels are a vector file."""
        return self.labels is not None and not self.has_mask and not self.is_xbd


def plain_name(path: Path) -> str:
    if path.name.endswith("_damage.gpkg"):
        return ResultFiles(path).name
    name, _, ending = path.stem.rpartition("_")
    return name if name and ending in ("classes", "lab", "label", "mask", "truth") else path.stem


def split_of(name: str) -> str | None:
    """The split that a name such as Val, tier1 or segmentation-trainset stands for."""
    words = [word.removesuffix("set") for word in re.split(r"[\W_]+", name.lower())]
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def find_table(folder: Path) -> Path | None:
    """The table in `folder`, or in the data set of which it is a part."""
    folder = folder.resolve()
    if (folder / TABLE).is_file():
        return folder / TABLE
    is_part = split_of(folder.name) or folder.name.lower() in _PART_FOLDERS
    return find_table(folder.parent) if is_part else None


def described(samples: Sequence[Sample], table: Path | None, whole: bool = False) -> list[Sample]:
    """The samples with what their rows say. If they are the `whole` data set, every row should be one's."""
    if table is None or not samples:
        return list(samples)
    rows = _read_table(table)
    keys = [sample.image.name if sample.image.name in rows else sample.name for sample in samples]
    befores = [sample.before for sample in samples if sample.before]
    used = {*keys, *(path.name for path in befores), *map(plain_name, befores)}
    if spare := [name for name in rows if name not in used]:
        line = f"{table}, line {rows[spare[0]][0]}"
        unlisted = [key for key in keys if key not in rows]
        if whole and unlisted:
            raise InputError(
                f"{line}: no image is called '{spare[0]}', and the image '{unlisted[0]}' has no row"
            )
        if whole:
            logger.warning("%s: no image is called '%s'. Rows with no image: %d.", line, spare[0], len(spare))
        elif unlisted:
            logger.warning("%s has no row for %d images, such as '%s'.", table, len(unlisted), unlisted[0])
    return [
        _with_row(sample, f"{table}, line {rows[key][0]}", rows[key][1]) if key in rows else sample
        for sample, key in zip(samples, keys, strict=True)
    ]


def _with_row(sample: Sample, line: str, row: Mapping[str, str]) -> Sample:
    gsd = sample.gsd
    if text := row.get("gsd_m"):
        try:
            gsd = float(text)
        except ValueError:
            gsd = math.nan
        if not 0 < gsd < math.inf:
            raise InputError(f"{line}: gsd_m is '{text}'; write metres per pixel, such as 0.5")
    listed = split_of(row.get("split", ""))
    if row.get("split") and not listed:
        raise InputError(f"{line}: split is '{row['split']}'; write train, val or test")
    if listed and sample.split and (listed == "train") != (sample.split == "train"):
        raise InputError(f"{line}: split is '{row['split']}', but {sample.image} lies in {sample.split}")
    return replace(sample, gsd=gsd, split=sample.split or listed, attributes={**sample.attributes, **row})


def values_of(samples: Sequence[Sample], field: str) -> list[str]:
    """Each sample's value of a column, which all must have."""
    key = column_key(field)
    rows = [{**sample.attributes, **({"split": sample.split} if sample.split else {})} for sample in samples]
    if not any(key in row for row in rows):
        fields = ", ".join(sorted({name for row in rows for name in row if name}))
        known = f"Their fields are: {fields}" if fields else f"No {TABLE} describes them."
        raise InputError(f"the images have no field '{field}'. {known}")
    for sample, row in zip(samples, rows, strict=True):
        if not row.get(key):
            raise InputError(f"{sample.image}: the table gives it no '{field}'")
    return one_spelling([row[key] for row in rows])


def column_key(name: str) -> str:
    return class_key(name).replace("-", "_")


def chosen(samples: Sequence[Sample], where: Where | None) -> list[Sample]:
    """The samples that have one of the wanted values in each field."""
    for column, wanted in (where or {}).items():
        values, names = values_of(samples, column), [wanted] if isinstance(wanted, str) else list(wanted)
        kept = set(one_spelling([*values, *names])[len(values) :])
        if unknown := kept - set(values):
            known = ", ".join(sorted(set(values)))
            raise InputError(f"no image has the {column} '{min(unknown)}'. There are: {known}")
        samples = [sample for sample, value in zip(samples, values, strict=True) if value in kept]
    return list(samples)


def _read_table(path: Path) -> dict[str, tuple[int, dict[str, str]]]:
    """Each row's line number and cells, by its `name`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        tables = [list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)) for delimiter in ",;\t"]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: cannot be read. Save it as CSV UTF-8. ({error})") from error
    for table in tables:
        rows = [[cell.strip() for cell in row] for row in table]
        for start, row in enumerate(rows):
            if "name" in (header := list(map(column_key, row))):
                return _by_name(path, header, rows[start + 1 :], start + 2)
    raise InputError(f"{path}: has no column called name")


def _by_name(
    path: Path, header: list[str], rows: list[list[str]], first_line: int
) -> dict[str, tuple[int, dict[str, str]]]:
    named: dict[str, tuple[int, dict[str, str]]] = {}
    for line, cells in enumerate(rows, first_line):
        row = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: has more cells than the header")
        if row.get("name") and named.setdefault(row["name"], (line, row))[1] != row:
            raise InputError(f"{path}, line {line}: '{row['name']}' is listed twice, with different values")
    return named
