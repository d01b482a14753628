"""What the rest of inference needs from whatever runs the network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from geoseg.arrays import Array


class Engine(NamedTuple):
    """Where and in what numbers a network runs, and the side of the smallest blocks that suit it."""

    device: str
    precision: str
    windows_per_side: int


class Runtime(Protocol):
    engine: Engine

    def hardware(self) -> object:
        """Its `repr` changes with the processor, and with the library that drives it."""

    def prepare(self, window_shape: tuple[int, int], window_count: int, dates: int = 1) -> int:
        """Get ready for a scene. Returns how many threads should feed this runtime."""

    def run(self, windows: Sequence[Array]) -> Iterator[Array]:
        """Scores (channels, rows, columns) of uint8 windows' cells, each valid until the next is taken.

        With two dates, a window is the after image's bands and then the before image's. Its scores are
        those of the after image alone and then those of the pair.
        """
