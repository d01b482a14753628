"""An image with its labels."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from geoseg.errors import InputError
from geoseg.schemes import class_key
from geoseg.zones.zoning import one_spelling

SPLITS = {
    "train": "train",
    "training": "train",
    "tier3": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
}


@dataclass(frozen=True)
class Sample:
    """`paired` labels were made for this image and cover all of it.

    `before` shows the same place before the event, on any grid.
    """

    image: Path
    labels: Path | None
    paired: bool = True
    split: str | None = None
    gsd: float | None = None
    scheme: str | None = None
    touching: Path | None = None
    before: Path | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The same for an image, its mask and its class map."""
        return plain_name(self.image)

    @property
    def is_xbd(self) -> bool:
        return self.labels is not None and self.labels.name.endswith("_disaster.json")


def plain_name(path: Path) -> str:
    name, _, ending = path.stem.rpartition("_")
    return name if name and ending in ("classes", "lab", "label", "mask", "truth") else path.stem


TABLE = "tiles.csv"
_PARTS = (*SPLITS, "test", "images", "masks", "labels")
_LISTED_SPLITS = SPLITS | dict.fromkeys(["test", "testing", "hold", "holdout"], "test")

Where = Mapping[str, str | Sequence[str]]


def find_table(folder: Path) -> Path | None:
    """The table in `folder`, or in the data set of which it is a part."""
    folder = folder.resolve()
    if (folder / TABLE).is_file():
        return folder / TABLE
    return find_table(folder.parent) if folder.name.lower() in _PARTS else None


def described(samples: Sequence[Sample], table: Path | None) -> list[Sample]:
    if table is None:
        return list(samples)
    rows, results = _read_table(table), []
    for sample in samples:
        line, row = rows.get(sample.image.name) or rows.get(sample.name) or (0, {})
        gsd = sample.gsd
        if text := row.get("gsd_m"):
            try:
                gsd = float(text)
            except ValueError:
                gsd = math.nan
            if not 0 < gsd < math.inf:
                raise InputError(
                    f"{table}, line {line}: gsd_m is '{text}'; write metres per pixel, such as 0.5"
                )
        listed = row.get("split", "").lower()
        if listed and listed not in _LISTED_SPLITS:
            raise InputError(f"{table}, line {line}: split is '{row['split']}'; write train, val or test")
        split = sample.split or _LISTED_SPLITS.get(listed)
        results.append(replace(sample, gsd=gsd, split=split, attributes={**sample.attributes, **row}))
    return results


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
