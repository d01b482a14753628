"""A run's validations, as a CSV log and as curves."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from geoseg.evaluation.confusion import Confusion
from geoseg.schemes import Scheme

LOG_FILE = "log.csv"
CURVES_FILE = "curves.png"


class Record(TypedDict):
    """One validation. `loss` is the mean training loss since the one before."""

    step: int
    seconds: float
    loss: float | None
    counts: list[list[int]]


def confusion_of(record: Record) -> Confusion:
    return Confusion(np.array(record["counts"]))


def write_log(folder: Path, history: Sequence[Record], scheme: Scheme) -> None:
    with (folder / LOG_FILE).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["step", "seconds", "loss", "miou", *(f"iou_{name}" for name in scheme.names)])
        for record in history:
            counts = confusion_of(record)
            figures = record["loss"], counts.miou(), *counts.class_ious()
            table.writerow(
                [record["step"], record["seconds"], *("" if f is None else f"{f:.4f}" for f in figures)]
            )


def draw_curves(folder: Path, history: Sequence[Record], scheme: Scheme) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    loss, iou = figure.subplots(1, 2)
    steps, counts = [record["step"] for record in history], [confusion_of(record) for record in history]
    loss.plot(steps, np.array([record["loss"] for record in history], float), "o-", color="black")
    loss.set(title="Training loss", xlabel="Step")
    for entry, values in zip(
        scheme.classes, np.array([c.class_ious() for c in counts], float).T, strict=True
    ):
        colour = "#bbbbbb" if min(entry.rgb) > 220 else entry.colour
        iou.plot(steps, values, ".-", color=colour, label=" " + entry.name.replace("$", r"\$"))
    iou.plot(steps, np.array([c.miou() for c in counts], float), "o-", color="black", label=" mean")
    iou.set(title="Validation IoU", xlabel="Step", ylim=(0, 1))
    iou.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(folder / CURVES_FILE, dpi=100)
