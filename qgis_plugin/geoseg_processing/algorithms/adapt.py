"""`geoseg:adapt`."""

from __future__ import annotations

from ..controls import Control, Folder, Plain, Raster
from .shared import Learning, model


class Adapt(Learning):
    """Adapts a model to imagery that has no labels. The model goes on training on labelled source data,
    and on its own confident answers for the target.

    The source is a data set with images and masks folders, or imagery with labels.

    The gain is small, and it can do harm, so check the result with Audit a class map. If a class collapses,
    the starting model is kept. If you can draw a few dozen buildings, fine-tuning is surer.
    """

    title = "Adapt a model to new imagery"
    one_of = (("TARGET", "TARGET_FOLDER"), ("SOURCE", "SOURCE_IMAGERY"))

    def controls(self) -> list[Control]:
        return [
            *model(),
            Raster("TARGET", "Target imagery"),
            Folder("TARGET_FOLDER", "Folder of target imagery", option="target", advanced=True),
            Folder("SOURCE", "Source data set"),
            Raster("SOURCE_IMAGERY", "Source imagery, in place of a data set", option="source"),
            *self.about_labels(),
            Plain("METHOD", "Method", advanced=True),
            *self.about_the_run(),
        ]
