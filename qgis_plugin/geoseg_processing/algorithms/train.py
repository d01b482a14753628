"""`geoseg:train`."""

from __future__ import annotations

from ..controls import Control, File, Folder, Plain, Preset, Raster
from .shared import Learning


class Train(Learning):
    """Fine-tunes a model on your own labels, or trains a new one.

    To fine-tune for a new event, draw every building in a few small areas, damaged or not. Give each a
    class: no-damage, minor-damage, major-damage or destroyed. Draw the areas in a second layer. Scratch
    layers and unsaved edits will do. It takes a few minutes without a GPU.

    For a new model, give a data set with images and masks folders, and choose the recipe modern.

    Then choose the new folder's model.json as your own model in Map damaged buildings.
    """

    title = "Train or fine-tune a model"
    one_of = (("INPUT", "DATA"),)

    def controls(self) -> list[Control]:
        return [
            Raster("INPUT", "Imagery", option="data"),
            Raster("BEFORE", "Before image"),
            *self.about_labels(),
            Folder("DATA", "Data set, in place of imagery and labels"),
            Preset("RECIPE", "Recipe", first="finetune"),
            File("INIT", "Model to start from, in place of the recipe's", advanced=True),
            Plain("ARCH", "Architecture", advanced=True),
            Plain("ENCODER", "Encoder", advanced=True),
            Plain("MODEL_GSD", "Pixel size to train at (m)", advanced=True),
            *self.about_the_run(),
        ]
