"""An image with its labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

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
    """`paired` labels were made for this image and cover all of it."""

    image: Path
    labels: Path | None
    paired: bool = True
    split: str | None = None
    gsd: float | None = None
    scheme: str | None = None
    touching: Path | None = None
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
