"""Fit a model's confidence on events that were left out of training, and write it into its folder.

A model that has seen every event cannot show how it does on a new one, so its twin stands in: the same
recipe, trained without the events in DATA.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from geoseg.data.layouts import find_samples
from geoseg.models.architectures.registry import load_network
from geoseg.models.folder import read_folder, write_description
from geoseg.rasters.sources import gdal_session
from geoseg.training.calibration import calibrate
from geoseg.training.corpus import TrainingData, load_corpus
from geoseg.training.recipes import Recipe
from geoseg.training.validation import labelled_windows


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in "model", "twin", "data":
        arguments.add_argument(name, type=Path)
    args = arguments.parse_args()
    twin, data = read_folder(args.twin), TrainingData(args.data, find_samples(args.data))
    with gdal_session(), TemporaryDirectory() as scratch:
        corpus = load_corpus(data, Recipe(), twin, Path(scratch), lambda *_: None, twin.takes_before)
        patches = labelled_windows(twin, corpus.scenes, math.inf, lambda *_: None)
        calibration = calibrate(load_network(twin), twin, patches)
    write_description(replace(read_folder(args.model), calibration=calibration), args.model)
    print(calibration)


if __name__ == "__main__":
    main()
