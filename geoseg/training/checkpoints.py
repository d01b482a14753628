"""The state from which an interrupted run goes on."""

import hashlib
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

import torch

from geoseg.errors import InputError
from geoseg.models.model import Model
from geoseg.training.corpus import Corpus, TrainingData
from geoseg.training.recipes import Recipe
from geoseg.training.validation import Validation

FORMAT_VERSION = 2
# The recipe keys that version 1 lacked, with the values that train as it did.
_NOT_IN_VERSION_1: dict[str, Any] = {
    **dict.fromkeys(["made_pairs", "haze", "cloud", "blur", "grain", "jpeg", "paste", "drawn_damage"], 0.0),
    "teacher": None,
    "reuse": 1,
    "pairs": 0.0,
    "onto_roofs": False,
    "grade_weight": 0.0,
    "damage_odds": 1.0,
    "rehearsal": 0.0,
    "safeguard": False,
    "target_norm": True,
    # It was 3 over the number of classes, which erased the rare ones.
    "entropy_weight": Recipe.entropy_weight,
}
# Early checkpoints of version 2 lack these keys, so they are in a fingerprint only when they are set.
_LATER_KEYS = ("teacher", "reuse", "damage_odds", "entropy_weight", "target_norm")


class Kept(TypedDict):
    score: float
    validation: Validation
    weights: dict[str, torch.Tensor]


@dataclass
class Standing:
    """How far a run has come. `losses` are those since the last validation."""

    step: int = 0
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)
    history: list[Validation] = field(default_factory=list)
    best: Kept | None = None


@dataclass(frozen=True)
class Checkpoint:
    """The file of one run. A run keeps the settings and the fingerprint of the version that it `began_in`."""

    path: Path
    began_in: int
    fingerprint: str = ""

    @classmethod
    def at(cls, path: Path) -> Checkpoint:
        return cls(path, _read(path)["began_in"] if path.exists() else FORMAT_VERSION)

    def as_begun(self, data: TrainingData, recipe: Recipe) -> tuple[TrainingData, Recipe]:
        if self.began_in > 1:
            return data, recipe
        recipe = replace(recipe, **_NOT_IN_VERSION_1, window=recipe.window or 1024)
        return replace(data, began_in_version_1=True), recipe

    def of_run(self, model: Model, corpus: Corpus, recipe: Recipe, processes: int) -> Checkpoint:
        """Bound to whatever would change the run, but not to where the data lies."""
        unset = [key for key in _LATER_KEYS if getattr(recipe, key) == getattr(Recipe, key)]
        left_out = unset if self.began_in > 1 else _NOT_IN_VERSION_1
        keys = [f"{key}={value!r}" for key, value in vars(recipe).items() if key not in left_out]
        settings = f"Recipe({', '.join(keys)})"
        if self.began_in > 1:
            befores = [scene.sample.before.name for scene in corpus.scenes if scene.sample.before]
            settings = f"({settings}, {model.band_numbers}, {befores})"
        digest = hashlib.sha256(
            f"({model.architecture}, {model.scheme.names}, {model.gsd}, {settings}, {processes})".encode()
        )
        for scene in corpus.scenes:
            assert scene.cell_counts is not None
            image = scene.sample.image
            digest.update(
                repr((image.name, image.stat().st_size, scene.box, scene.hidden, scene.group)).encode()
            )
            digest.update(scene.cell_counts.tobytes())
        return replace(self, fingerprint=digest.hexdigest())

    def save(self, state: dict[str, Any]) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "began_in": self.began_in,
            "fingerprint": self.fingerprint,
        }
        draft = self.path.with_suffix(".draft")
        with draft.open("wb") as file:
            torch.save(header | state, file)
        draft.replace(self.path)

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state = _read(self.path)
        if state["fingerprint"] != self.fingerprint:
            raise InputError(
                f"{self.path}: is from an unfinished run with other data or settings. "
                f"To go on with that run, repeat its command. {_advice(self.path)}"
            )
        return state


def _read(path: Path) -> dict[str, Any]:
    """Only tensors and plain values are ever loaded."""
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format_version"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError) as error:
        raise InputError(f"{path}: the checkpoint is damaged. {_advice(path)}") from error
    if version not in (1, FORMAT_VERSION):
        raise InputError(f"{path}: was written by a newer geoseg; upgrade. {_advice(path)}")
    return _from_version_1(state) if version == 1 else state


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    step, seconds, losses, history, best = state["progress"]
    kept = Kept(score=best["score"], validation=best["record"], weights=best["weights"]) if best else None
    return state | {"began_in": 1, "standing": vars(Standing(step, seconds, losses, history, kept))}


def _advice(path: Path) -> str:
    return f"To start afresh, delete {path.parent}."
