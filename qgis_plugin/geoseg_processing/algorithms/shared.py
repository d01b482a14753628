"""Controls and outputs that several algorithms have."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis import core

from ..controls import Call, Control, Destination, Field, File, MorePolygons, Plain, Polygons, Preset, Raster
from ..loading import ResultLayer
from ..records import LAYER_TITLES, Record, with_interval
from .base import Algorithm


def zones(groups_in_view: bool = False) -> list[Control]:
    return [
        Polygons("ZONES", "Districts or other zones"),
        Field("ZONE_ID", "Field that names the zones", layer="ZONES"),
        Field("GROUP_BY", "Field that groups the zones", layer="ZONES", advanced=not groups_in_view),
    ]


def about_the_report() -> list[Control]:
    return [
        Plain("TITLE", "Title"),
        Plain("DATE", "Date of the imagery"),
        Plain("BEFORE_DATE", "Date of the before image", advanced=True),
        Plain("CREDIT", "Credit for the imagery", advanced=True),
    ]


def about_buildings() -> list[Control]:
    return [
        Polygons("FOOTPRINTS", "Building footprints to grade"),
        MorePolygons("MORE_FOOTPRINTS", "More footprints", option="footprints", advanced=True),
        *zones(),
        *advanced("ZONES_WHERE", "MIN_AREA", "EXPORT"),
        Plain("SPLIT", "Split touching buildings", advanced=True),
        Plain("SQUARE", "Square the detected outlines", advanced=True),
        Plain("ALIGN", "Align footprints with the roofs", advanced=True),
    ]


def model() -> list[Control]:
    return [Preset("MODEL", "Model"), File("MODEL_FILE", "A model of your own, in its place", option="model")]


def overwrite() -> Control:
    return Plain("OVERWRITE", "Replace earlier results")


def advanced(*names: str) -> list[Control]:
    labels = {
        "MIN_AREA": "Smallest building (m²)",
        "ZONES_WHERE": "Only zones with FIELD=VALUE, one per line",
        "EXPORT": "Also export as geojson, fgb, kml, csv or all",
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


class Counting(Algorithm):
    """The algorithms that write or count a record."""

    loads_layers = True

    def outputs(self) -> list[Any]:
        return [
            *(
                core.QgsProcessingOutputVectorLayer(f"{name.upper()}_LAYER", title)
                for name, title in LAYER_TITLES.items()
            ),
            core.QgsProcessingOutputNumber("BUILDING_COUNT", "Number of buildings"),
        ]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        for grade, count in result["counts"].items():
            call.feedback.pushInfo(f"{grade}: {count:,}")
        if result["no_imagery"]:
            call.feedback.pushInfo(f"Footprints with no imagery: {result['no_imagery']:,}")
        for name, estimate in (result["estimates"] or {}).items():
            if estimate:
                call.feedback.pushInfo(f"Estimated, {name}: {with_interval(estimate)}")
        layers = self.layers(result, call)
        self.load(call, self.group_name(result, call), layers)
        outputs = {layer.output: layer.source for layer in layers}
        return {**outputs, "BUILDING_COUNT": sum(result["counts"].values())}

    def layers(self, result: dict[str, Any], call: Call) -> list[ResultLayer]:
        present = {"buildings": result["counts"], "unmatched": result["unmatched"], "zones": result["zones"]}
        return [
            ResultLayer(f"{name.upper()}_LAYER", Record(Path(result["buildings"])).source(name), title)
            for name, title in LAYER_TITLES.items()
            if present[name]
        ]

    def group_name(self, result: dict[str, Any], call: Call) -> str:
        return str(call.parameters.get("TITLE") or Record(Path(result["buildings"])).name)


class Learning(Algorithm):
    """The algorithms that write a model."""

    exclusive = (("LABELS", "LABEL_RASTER"),)

    def about_labels(self) -> list[Control]:
        return [
            Polygons("LABELS", "Labels as polygons or points", or_points=True),
            Field("CLASS_FIELD", "Field that holds the class", layer="LABELS"),
            Polygons("AREA", "Areas that are labelled completely"),
            Polygons("FOOTPRINTS", "Building footprints that label points grade", advanced=True),
            Raster("LABEL_RASTER", "Labels as a raster", option="labels", advanced=True),
        ]

    def about_the_run(self) -> list[Control]:
        return [
            Plain("STEPS", "Training steps, in place of the recipe's"),
            File("RECIPE_FILE", "Recipe file", option="recipe", advanced=True, kinds="Recipes (*.toml)"),
            *advanced(
                "CLASSES", "MERGE", "WHERE", "GSD", "BANDS", "BATCH_SIZE", "SEED", "SETTINGS", "DEVICE"
            ),
            overwrite(),
            Destination("OUTPUT", "Folder for the new model"),
        ]

    def outputs(self) -> list[Any]:
        return [core.QgsProcessingOutputNumber("MIOU", "Mean IoU on the validation data")]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        scores = {
            **result["iou"],
            "mean": result["miou"],
            "mean before training": result["initial_miou"],
            "mean after training": result["trained_miou"],
        }
        for name, score in scores.items():
            if score is not None:
                call.feedback.pushInfo(f"IoU, {name}: {score:.3f}")
        if result["initial_miou"] is not None and not result["kept_step"]:
            call.feedback.pushWarning("Training did not improve the model, so the starting model is kept.")
        return {"OUTPUT": result["model"], "MIOU": result["miou"]}
