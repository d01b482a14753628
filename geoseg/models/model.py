"""Everything needed to run a model, wherever it came from."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from geoseg.schemes import Scheme

WINDOW_STEP = 32
MAX_WINDOW = 4096

# The graph's inputs and outputs. Only a model that `takes_before` has the second of each.
GRAPH_INPUTS = ("pixels", "before")
GRAPH_OUTPUTS = ("logits", "pair_logits")

# Mean and deviation of pixel values scaled to 0..1.
NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "0..1": ((0.0,), (1.0,)),
    "-1..1": ((0.5,), (0.5,)),
    "0..255": ((0.0,), (1 / 255,)),
}


@dataclass(frozen=True)
class Architecture:
    """A name in the architecture registry, and the options that its constructor takes."""

    name: str
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Card:
    """What a person should know before trusting a model."""

    description: str | None = None
    training_data: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    limits: str | None = None
    licence: str | None = None


@dataclass(frozen=True)
class Model:
    """A network and how to feed it: `(pixels / 255 - mean) / std`, at `gsd` metres per pixel.

    With `gsd` None it runs on the imagery's own pixels. `window` is the largest window (rows, columns),
    or the only one if `fixed_window`. Windows overlap by twice the `margin`. A network with one output
    channel has a `threshold`, above which a pixel is of the scheme's second class. `int8` holds the
    ranges that let the `graph` run in integers. `band_numbers` are the imagery's bands that it was
    trained on, where those were chosen by number.
    """

    name: str
    scheme: Scheme
    bands: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    gsd: float | None
    window: tuple[int, int]
    margin: int
    fixed_window: bool = False
    outputs_probabilities: bool = False
    threshold: float | None = None
    architecture: Architecture | None = None
    weights: Path | None = None
    graph: Path | None = None
    int8: Path | None = None
    calibration: Mapping[str, Sequence[float]] = field(default_factory=dict)
    card: Card = field(default_factory=Card)
    band_numbers: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not len(self.mean) == len(self.std) == len(self.bands):
            raise ValueError(f"it takes {len(self.bands)} bands, so it needs as many means and deviations")
        if not all(map(math.isfinite, self.mean + self.std)) or min(self.std) <= 0:
            raise ValueError("its means must be finite and its deviations positive")
        if self.band_numbers is not None and min(self.band_numbers, default=0) < 1:
            raise ValueError("its band numbers must start from 1")
        if self.gsd is not None and not 0 < self.gsd < math.inf:
            raise ValueError(f"its resolution must be a positive number of metres, not {self.gsd}")
        for side in self.window:
            if not WINDOW_STEP <= side <= MAX_WINDOW:
                raise ValueError(f"its window must be from {WINDOW_STEP} to {MAX_WINDOW} px, not {side}")
            if side % WINDOW_STEP and not self.fixed_window:
                raise ValueError(f"its window must be a multiple of {WINDOW_STEP} px, not {side}")
        if not 0 <= self.margin <= min(self.window) // 8:
            raise ValueError(f"its margin must be from 0 to an eighth of its window, not {self.margin}")

        for weights in self.calibration.values():
            if len(weights) != 2 + len(self.scheme.grades) or not all(map(math.isfinite, weights)):
                raise ValueError("its calibration needs two finite weights, and one more for each grade")

    @property
    def takes_before(self) -> bool:
        """Whether the network has a second head, for an after image together with its before image."""
        return self.architecture is not None and bool(self.architecture.options.get("pairs"))

    @property
    def dates(self) -> int:
        """How many images its whole graph takes."""
        return 2 if self.takes_before else 1

    @property
    def stride(self) -> int:
        """The side of the cells that the network scores. All that Swift does after that is enlarge them."""
        is_swift = self.architecture is not None and self.architecture.name == "swift"
        return 2 if is_swift and not any(side % 4 for side in self.window) else 1

    @property
    def files(self) -> dict[str, Path]:
        return {role: path for role in ("weights", "graph", "int8") if (path := getattr(self, role))}

    @cached_property
    def digest(self) -> str:
        """Of the network, wherever its files lie."""
        digest = hashlib.sha256(repr((self.architecture, self.fixed_window and self.window)).encode())
        for path in self.files.values():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:32]

    @property
    def output_channels(self) -> int:
        return len(self.scheme.classes) if self.threshold is None else 1
