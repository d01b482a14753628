"""The colours of zones by mIoU, for the page and for QGIS."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from geoseg.evaluation.audit import Audit
from geoseg.reports.styles import UNKNOWN, Rule, rule_style

# From viridis, which reads in order under any colour vision. Dark is bad.
COLOURS = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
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
        return UNKNOWN if miou is None else COLOURS[bisect_right(self.breaks[1:-1], miou)]

    @property
    def legend(self) -> list[tuple[str, str]]:
        return [
            (f"{self.breaks[n]:.2f} to {self.breaks[n + 1]:.2f}", colour) for n, colour in enumerate(COLOURS)
        ]

    def qgis_style(self) -> str:
        edges = [-1, *self.breaks[1:-1], 2]
        rules = [
            Rule(f"mIoU {label}", f'"miou" >= {edges[n]} AND "miou" < {edges[n + 1]}', colour)
            for n, (label, colour) in enumerate(self.legend)
        ]
        rules.append(Rule("No labelled ground", '"miou" IS NULL', UNKNOWN, "no", UNKNOWN))
        weak = '"too_little_data" AND "pixels" > 0'
        return rule_style([*rules, Rule("Too little labelled ground", weak, "#ffffff", "b_diagonal")], 0.85)
