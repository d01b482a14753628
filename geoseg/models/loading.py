"""Finding a model by name or path, and completing it with what the user says."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from geoseg.errors import InputError
from geoseg.models.folder import DESCRIPTION_FILE, read_folder
from geoseg.models.foreign import SMP_CONFIG_FILE, ForeignModel, read_onnx_file, read_smp_folder
from geoseg.models.model import NORMALISATIONS, Model
from geoseg.schemes import Scheme, SchemeLike, load_scheme

logger = logging.getLogger(__name__)

BUNDLED = Path(__file__).with_name("bundled")
_FOREIGN_WINDOW = 512
_FOREIGN_MARGIN = 16

Normalisation = str | tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class ModelOptions:
    """What the user says about a model. Each one given wins over the model's own."""

    classes: SchemeLike | None = None
    gsd: float | Literal["native"] | None = None
    normalise: Normalisation | None = None
    window: int | None = None


def bundled_names() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{DESCRIPTION_FILE}"))


def find_model(model: str | os.PathLike[str]) -> Model | ForeignModel | None:
    """Read a model folder, else a bundled model's name, or an ONNX file. None if it is none of them."""
    path = Path(model)
    if model in bundled_names() and not _is_model_folder(path):
        path = BUNDLED / model
    if path.name in (DESCRIPTION_FILE, SMP_CONFIG_FILE):  # file dialogs cannot choose a folder
        path = path.parent
    if path.is_dir() and (path / DESCRIPTION_FILE).is_file():
        return read_folder(path)
    if path.is_dir() and (path / SMP_CONFIG_FILE).is_file():
        return read_smp_folder(path)
    if path.suffix.lower() == ".onnx":
        return read_onnx_file(path)
    return None


def _is_model_folder(path: Path) -> bool:
    return (path / DESCRIPTION_FILE).is_file() or (path / SMP_CONFIG_FILE).is_file()


def load_model(model: str | os.PathLike[str], options: ModelOptions | None = None) -> Model:
    found, options = find_model(model), options or ModelOptions()
    if found is None:
        raise InputError(
            f"--model {model}: not a bundled model ({', '.join(bundled_names())}), a folder with "
            f"{DESCRIPTION_FILE} or {SMP_CONFIG_FILE}, or an .onnx file"
        )
    if model in bundled_names() and _is_model_folder(Path(model)):
        logger.warning("Using the folder ./%s, and not the bundled model of that name.", model)
    try:
        if isinstance(found, ForeignModel):
            return _complete(found, options)
        if found.fixed_window and options.window not in (None, found.window[0]):
            found = replace(found, graph=None, int8=None)
        if options.normalise is not None:
            found = replace(found, int8=None)
        if options.classes is not None:
            found = replace(found, calibration={})
        return replace(found, **_overrides(options, len(found.bands), found.output_channels, found.margin))
    except ValueError as error:
        raise InputError(f"--model {model}: {error}") from error


def unsaid(model: ForeignModel, options: ModelOptions) -> list[str]:
    """The options that must still be given before `model` can run."""
    questions = {
        "--classes (the class of each output channel, such as background,building)": (
            model.scheme or options.classes
        ),
        "--model-gsd (the metres per pixel it was trained at, or native)": model.gsd or options.gsd,
        f"--normalise ({', '.join(NORMALISATIONS)}, or MEANS/DEVIATIONS)": (
            model.normalisation or options.normalise
        ),
    }
    return [question for question, answer in questions.items() if answer is None]


def _complete(model: ForeignModel, options: ModelOptions) -> Model:
    if missing := unsaid(model, options):
        raise ValueError("it does not say all that is needed to run it. Give " + "; ".join(missing))
    if model.window_is_fixed and options.window and (options.window,) * 2 != model.window:
        raise ValueError("its window size is fixed, so --window cannot change it")
    window = model.window or (_FOREIGN_WINDOW, _FOREIGN_WINDOW)
    margin = max(_FOREIGN_MARGIN, round(model.overlap_share * min(window) / 2))
    bands = model.input_channels
    fields: dict[str, Any] = {"gsd": model.gsd, "window": window, "margin": min(margin, min(window) // 8)}
    if model.normalisation:
        fields |= _normalisation(model.normalisation, bands)
    if model.scheme and options.classes is None:
        fields["scheme"] = _checked(model.scheme, model.output_channels)
    if model.output_channels == 1:
        fields["threshold"] = (model.threshold or 0.5) if model.outputs_probabilities else 0.0
    return Model(
        name=model.name,
        bands=("red", "green", "blue") if bands == 3 else tuple(f"input {n + 1}" for n in range(bands)),
        # Some networks run at one size only, and their files do not say so.
        fixed_window=True,
        outputs_probabilities=model.outputs_probabilities,
        architecture=model.architecture,
        weights=model.weights,
        graph=model.graph,
        **fields | _overrides(options, bands, model.output_channels, margin),
    )


def _overrides(options: ModelOptions, bands: int, output_channels: int | None, margin: int) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if options.classes is not None:
        fields["scheme"] = _checked(load_scheme(options.classes), output_channels)
    if options.gsd is not None:
        fields["gsd"] = None if options.gsd == "native" else float(options.gsd)
    if options.normalise is not None:
        fields |= _normalisation(options.normalise, bands)
    if options.window is not None:
        fields |= {"window": (options.window, options.window), "margin": min(margin, options.window // 8)}
    return fields


def _checked(scheme: Scheme, output_channels: int | None) -> Scheme:
    if output_channels is not None and len(scheme.classes) != max(output_channels, 2):
        raise ValueError(
            f"it tells {max(output_channels, 2)} classes apart, but {len(scheme.classes)} are named. "
            "Give --classes with one name for each, background included."
        )
    return scheme


def _normalisation(given: Normalisation, bands: int) -> dict[str, tuple[float, ...]]:
    try:
        if isinstance(given, str):
            parts: Sequence[Sequence[Any]] = NORMALISATIONS.get(given.lower()) or [
                part.split(",") for part in given.split("/")
            ]
        else:
            parts = given
        mean, std = (tuple(map(float, part)) * (bands if len(part) == 1 else 1) for part in parts)
    except ValueError, TypeError:
        raise ValueError(
            f"--normalise takes {', '.join(NORMALISATIONS)}, or means and deviations, "
            f"such as 0.4,0.4,0.3/0.2,0.2,0.2; not {given}"
        ) from None
    if max(mean, default=0) > 1 or min(std, default=0) > 2:
        logger.warning(
            "The model's means and deviations are large, so they are taken as on a scale of 0 to 255."
        )
        mean, std = (tuple(value / 255 for value in part) for part in (mean, std))
    return {"mean": mean, "std": std}
