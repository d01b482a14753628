"""The colours of zones by mIoU, for the page and for QGIS."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from geoseg.evaluation.audit import Audit

# From viridis, which reads in order under any colour vision. Dark is bad.
COLOURS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
NO_SCORE = "#dddddd"
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Scale:
    """Round breaks between the colours, shared by all the predictions of an audit."""

    breaks: list[float]

    @classmethod
    def of(cls, audits: Iterable[Audit]) -> "Scale":
        values = [
            zone.miou for audit in audits for zone in audit.zones.values() if zone.miou is not None
        ] or [0, 1]
        for step in _STEPS:
            low = min(math.floor(min(values) / step) * step, 1 - len(COLOURS) * step)
            if low + len(COLOURS) * step >= max(values):
                break
        return cls([round(low + index * step, 2) for index in range(len(COLOURS) + 1)])

    def colour(self, miou: float | None) -> str:
        return NO_SCORE if miou is None else COLOURS[bisect_right(self.breaks[1:-1], miou)]

    @property
    def legend(self) -> list[tuple[str, str]]:
        return [
            (f"{self.breaks[n]:.2f} to {self.breaks[n + 1]:.2f}", colour) for n, colour in enumerate(COLOURS)
        ]


def qgis_style(scale: Scale) -> str:
    """A QML style: a colour per range of mIoU, and hatching over zones with too little data."""
    root = ElementTree.Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = ElementTree.SubElement(root, "renderer-v2", type="RuleRenderer")
    rules, symbols = (
        ElementTree.SubElement(renderer, "rules", key="root"),
        ElementTree.SubElement(renderer, "symbols"),
    )
    edges: Sequence[float] = [-1, *scale.breaks[1:-1], 2]
    entries = [
        (f"mIoU {label}", f'"miou" >= {edges[n]} AND "miou" < {edges[n + 1]}', colour, "solid")
        for n, (label, colour) in enumerate(scale.legend)
    ]
    entries.append(("No labelled ground", '"miou" IS NULL', NO_SCORE, "solid"))
    entries.append(
        ("Too little labelled ground to judge", '"too_little_data" AND "pixels" > 0', "#ffffff", "b_diagonal")
    )
    for number, (label, test, colour, fill) in enumerate(entries):
        ElementTree.SubElement(rules, "rule", key=str(number), symbol=str(number), label=label, filter=test)
        symbol = ElementTree.SubElement(symbols, "symbol", name=str(number), type="fill", alpha="0.85")
        options = ElementTree.SubElement(
            ElementTree.SubElement(symbol, "layer", {"class": "SimpleFill"}), "Option", type="Map"
        )
        for name, value in {
            "color": colour,
            "style": fill,
            "outline_color": "#ffffff",
            "outline_width": "0.3",
        }.items():
            ElementTree.SubElement(options, "Option", name=name, value=value, type="QString")
    return ElementTree.tostring(root, encoding="unicode")
