"""Controls and outputs that several algorithms have."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingOutputNumber, QgsProcessingOutputVectorLayer

from ..controls import Call, Control, Destination, Field, File, Plain, Polygons, Preset, Raster
from .base import Algorithm

_LAYERS = {"buildings": "Buildings", "unmatched": "Buildings with no footprint", "zones": "Counts per zone"}


def zones() -> list[Control]:
    return [
        Polygons("ZONES", "Districts or other zones"),
        Field("ZONE_ID", "Field that names the zones", layer="ZONES"),
    ]


def model() -> list[Control]:
    return [Preset("MODEL", "Model"), File("MODEL_FILE", "A model of your own, in its place", "model")]


def overwrite() -> Control:
    return Plain("OVERWRITE", "Replace earlier results")


def advanced(*names: str) -> list[Control]:
    labels = {
        "MIN_AREA": "Smallest building (m²)",
        "GSD": "Pixel size (m), if the file lacks it",
        "BANDS": "Red, green and blue bands, such as 3,2,1",
        "CLASSES": "Class scheme, if the file lacks it",
        "MERGE": "Scheme to merge the classes into",
        "DEVICE": "Device",
        "PRECISION": "Precision",
        "SCHEDULER": "Address of a Dask scheduler",
        "BATCH_SIZE": "Batch size",
        "SEED": "Random seed",
        "WHERE": "Only images with FIELD=VALUE, one per line",
        "SETTINGS": "Recipe settings as KEY=VALUE, one per line",
    }
    return [Plain(name, labels[name], advanced=True) for name in names]


class Assessing(Algorithm):
    """The algorithms that write buildings."""

    loads_layers = True

    def about_buildings(self) -> list[Control]:
        return [
            Polygons("FOOTPRINTS", "Building footprints to grade"),
            *zones(),
            *advanced("MIN_AREA"),
            Plain("SPLIT", "Split touching buildings", advanced=True),
            Plain("ALIGN", "Align footprints with the roofs", advanced=True),
            Plain("EXPORT", "Also export as geojson, fgb, kml, csv or all", advanced=True),
        ]

    def outputs(self) -> list[Any]:
        layers = [
            QgsProcessingOutputVectorLayer(f"{name.upper()}_LAYER", title) for name, title in _LAYERS.items()
        ]
        return [*layers, QgsProcessingOutputNumber("BUILDING_COUNT", "Number of buildings")]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        for grade, count in result["counts"].items():
            call.feedback.pushInfo(f"{grade}: {count:,}")
        has = {"zones": result["zones"], "unmatched": result["unmatched"], "buildings": result["counts"]}
        outputs: dict[str, Any] = {"BUILDING_COUNT": sum(result["counts"].values())}
        for height, layer in enumerate(has):
            if has[layer]:
                output, package = f"{layer.upper()}_LAYER", result["buildings"]
                title = f"{_LAYERS[layer]} ({Path(package).stem})"
                outputs[output] = self.load(call, f"{package}|layername={layer}", title, output, 2 * height)
        return outputs


class Learning(Algorithm):
    """The algorithms that write a model."""

    exclusive = (("LABELS", "LABEL_RASTER"),)

    def about_labels(self) -> list[Control]:
        return [
            Polygons("LABELS", "Labels as polygons"),
            Field("CLASS_FIELD", "Field that holds the class", layer="LABELS"),
            Polygons("AREA", "Areas that are labelled completely"),
            Raster("LABEL_RASTER", "Labels as a raster", "labels", advanced=True),
        ]

    def about_the_run(self) -> list[Control]:
        return [
            Plain("STEPS", "Training steps, in place of the recipe's"),
            File("RECIPE_FILE", "Recipe file", "recipe", advanced=True, kinds="Recipes (*.toml)"),
            *advanced(
                "CLASSES", "MERGE", "WHERE", "GSD", "BANDS", "BATCH_SIZE", "SEED", "SETTINGS", "DEVICE"
            ),
            overwrite(),
            Destination("OUTPUT", "Folder for the new model"),
        ]

    def outputs(self) -> list[Any]:
        return [QgsProcessingOutputNumber("MIOU", "Mean IoU on the validation data")]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        scores = {**result["iou"], "mean": result["miou"], "mean before training": result["initial_miou"]}
        for name, score in scores.items():
            if score is not None:
                call.feedback.pushInfo(f"IoU, {name}: {score:.3f}")
        return {"OUTPUT": result["model"], "MIOU": result["miou"]}
