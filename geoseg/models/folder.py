"""The model folder: `model.json`, safetensors weights and an ONNX graph."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from geoseg.errors import InputError
from geoseg.models.model import Architecture, Card, Model
from geoseg.schemes import Scheme

# Version 2 may have a second head, and band numbers.
FORMAT_VERSION = 2
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
GRAPH_FILE = "model.onnx"
INT8_FILE = "int8.safetensors"


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return fields


def read_folder(folder: Path) -> Model:
    path = folder / DESCRIPTION_FILE
    fields = read_json(path)
    version = fields.get("format_version")
    if version not in (1, FORMAT_VERSION):
        advice = "Upgrade geoseg." if isinstance(version, int) and version > FORMAT_VERSION else ""
        raise InputError(
            f"{path}: has format_version {version}; this geoseg reads up to {FORMAT_VERSION}. {advice}"
        )
    weights, graph = folder / WEIGHTS_FILE, folder / GRAPH_FILE
    if not weights.is_file():
        raise InputError(f"{folder}: {WEIGHTS_FILE} is missing")
    try:
        return Model(
            name=str(fields["name"]),
            scheme=Scheme.from_dict(fields["scheme"], str(path)),
            bands=tuple(map(str, fields["bands"])),
            mean=tuple(map(float, fields["mean"])),
            std=tuple(map(float, fields["std"])),
            gsd=None if fields["gsd"] is None else float(fields["gsd"]),
            window=(int(fields["window"]), int(fields["window"])),
            margin=int(fields["margin"]),
            fixed_window=bool(fields["fixed_window"]),
            architecture=Architecture(
                str(fields["architecture"]["name"]), {**fields["architecture"]["options"]}
            ),
            weights=weights,
            graph=graph if graph.is_file() else None,
            int8=folder / INT8_FILE if graph.is_file() and (folder / INT8_FILE).is_file() else None,
            calibration={
                kind: tuple(map(float, weights))
                for kind, weights in {**fields.get("calibration", {})}.items()
            },
            card=_card({**fields["card"]}),
            band_numbers=tuple(map(int, fields["band_numbers"])) if fields.get("band_numbers") else None,
        )
    except KeyError as error:
        raise InputError(f"{path}: the key {error} is missing") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: not a valid model: {error}") from error


def _card(fields: dict[str, Any]) -> Card:
    """A null score is one that was not measured."""
    scores = {
        name: float(score)
        for name, score in {**(fields.pop("scores", None) or {})}.items()
        if score is not None
    }
    if not all(map(math.isfinite, scores.values())) or not all(
        isinstance(text, str | None) for text in fields.values()
    ):
        raise ValueError("its card must hold text, and numbers as scores")
    return Card(scores=scores, **fields)


def write_description(model: Model, folder: Path) -> None:
    assert model.architecture is not None
    fields = {
        "format_version": FORMAT_VERSION,
        "name": model.name,
        "architecture": asdict(model.architecture),
        "scheme": model.scheme.to_dict(),
        "bands": model.bands,
        "band_numbers": model.band_numbers,
        "mean": model.mean,
        "std": model.std,
        "gsd": model.gsd,
        "window": max(model.window),
        "fixed_window": model.fixed_window,
        "margin": model.margin,
        "calibration": model.calibration,
        "card": asdict(model.card),
    }
    (folder / DESCRIPTION_FILE).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
