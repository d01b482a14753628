"""What the rest of inference needs from whatever runs the network."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from geoseg.arrays import Array

# A NumPy array or a torch tensor. Stitching uses only what the two have in common.
DeviceArray = Any


class Engine(NamedTuple):
    """Where and in what numbers a network runs, and the side of the blocks that suit it."""

    device: str
    precision: str
    windows_per_side: int


class Runtime(Protocol):
    engine: Engine

    def prepare(self, window_shape: tuple[int, int], window_count: int) -> int:
        """Get ready for a scene. Returns how many threads should feed this runtime."""

    def run(self, windows: Sequence[Array]) -> Iterator[DeviceArray]:
        """Scores (channels, rows, columns) for uint8 windows, each valid until the next is taken."""

    def empty(self, shape: tuple[int, ...]) -> DeviceArray: ...

    def to_device(self, array: Array) -> DeviceArray: ...

    def to_host(self, array: DeviceArray) -> Array: ...

    def argmax(self, scores: DeviceArray) -> tuple[Array, bool]:
        """The first best channel per pixel as uint8, and whether all best scores are finite."""
