"""Recipes: all that decides how a network is trained."""

import difflib
import os
import reprlib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from geoseg.defaults import METHODS
from geoseg.errors import InputError

_BUILT_IN = Path(__file__).with_name("recipe_files")


@dataclass(frozen=True)
class Recipe:
    """The defaults are the `modern` recipe. docs/recipes.md explains each key."""

    arch: str | None = None
    encoder: str | None = None
    arch_options: Mapping[str, Any] = field(default_factory=dict)
    init: str | None = None
    teacher: str | None = None
    pretrained: bool = True

    classes: str | None = None
    merge: str | None = None
    model_gsd: float | str | None = None
    resize: int | None = None
    holdout: float = 0.15

    steps: int = 5000
    batch_size: int = 8
    crop: int = 320
    reuse: int = 1
    rare_boost: float = 0.75
    pairs: float = 0.5
    made_pairs: float = 0.0
    onto_roofs: bool = False

    scale: tuple[float, float] = (0.8, 1.25)
    flips: bool = True
    rotate: float = 0.0
    colour: float = 0.5
    haze: float = 0.0
    cloud: float = 0.0
    blur: float = 0.0
    grain: float = 0.0
    jpeg: float = 0.0
    paste: float = 0.0
    drawn_damage: float = 0.0

    optimiser: str = "adamw"
    learning_rate: float = 1e-3
    encoder_rate: float = 0.5
    weight_decay: float = 0.05
    schedule: str = "cosine"
    warmup: float = 0.03
    clip: float = 3.0
    average: float = 0.998
    anchor: float = 0.0
    rehearsal: float = 0.0
    safeguard: bool = True
    freeze_norm: bool = False
    freeze_stride: int = 1

    dice: float = 1.0
    gap_weight: float = 3.0
    grade_weight: float = 0.0
    damage_odds: float = 1.0

    group_by: str = "group"
    group_balance: float = 0.0
    tilt: float = 0.0
    tilt_over: str = "classes"
    group_thresholds: bool = False

    method: str = "cbst"
    keep_share: float = 0.5
    rounds: int = 6
    target_weight: float = 0.5
    entropy_weight: float = 0.08
    target_norm: bool = False
    source_only: float = 0.4

    validations: int = 10
    keep: str = "best"
    patience: int | None = None
    seed: int = 0
    precision: str = "auto"
    window: int | None = None
    half_weights: bool = False

    @property
    def uses_groups(self) -> bool:
        tilts_groups = self.tilt and self.tilt_over == "groups"
        return bool(self.group_balance or tilts_groups or self.group_thresholds or self.keep == "worst-group")

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            expected, holds = _RULES.get(entry.name) or _RULE_BY_TYPE[entry.type]
            if not (value is None and entry.default is None) and not holds(value):
                raise ValueError(f"{entry.name} must be {expected}, not {reprlib.repr(value)}")


def _number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e9


def _is_plain_table(table: Any) -> bool:
    """As `model.json` can hold it."""
    if not isinstance(table, Mapping):
        return False
    lists = [value if isinstance(value, list | tuple) else [value] for value in table.values()]
    return all(isinstance(each, str | int | float | None) for values in lists for each in values)


def _whole(low: int, high: int) -> tuple[str, Callable[[Any], bool]]:
    return f"a whole number from {low} to {high:,}", lambda value: type(value) is int and low <= value <= high


def _one_of(*choices: str) -> tuple[str, Callable[[Any], bool]]:
    return " or ".join(f'"{choice}"' for choice in choices), lambda value: value in choices


_SHARE = ("a number from 0 up to 1", lambda value: _number(value) and value < 1)
_CHANCE = ("a number from 0 to 1", lambda value: _number(value) and value <= 1)
_PART = ("above 0 and below 1", lambda value: _number(value) and 0 < value < 1)
_RULE_BY_TYPE: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    bool: ("true or false, without quotes", lambda value: isinstance(value, bool)),
    int: _whole(1, 10**8),
    float: ("a number, 0 or more", _number),
    str: ("text in quotes", lambda value: isinstance(value, str)),
    str | None: ("text in quotes", lambda value: isinstance(value, str)),
}
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "arch_options": ("a table of plain values or lists of them", _is_plain_table),
    "model_gsd": (
        'metres per pixel or "native"',
        lambda value: value == "native" or (_number(value) and value > 0),
    ),
    "resize": _whole(64, 4096),
    "patience": _whole(1, 1000),
    "crop": _whole(64, 4096),
    "window": _whole(64, 4096),
    "freeze_stride": ("1, 2, 4, 8 or 16", lambda value: type(value) is int and value in (1, 2, 4, 8, 16)),
    "seed": _whole(0, 2**32 - 1),
    "holdout": ("above 0 and at most 0.5", lambda value: _number(value) and 0 < value <= 0.5),
    **dict.fromkeys(
        ["pairs", "made_pairs", "haze", "cloud", "blur", "grain", "jpeg", "paste", "drawn_damage"], _CHANCE
    ),
    "damage_odds": ("a number from 0.1 to 10", lambda value: _number(value) and 0.1 <= value <= 10),
    "warmup": _SHARE,
    "average": _SHARE,
    "anchor": _SHARE,
    "scale": (
        "two numbers from 0.25 to 4, the smaller first",
        lambda value: (
            isinstance(value, tuple | list)
            and len(value) == 2
            and all(map(_number, value))
            and 0.25 <= value[0] <= value[1] <= 4
        ),
    ),
    "optimiser": _one_of("adamw", "sgd"),
    "schedule": _one_of("cosine", "poly"),
    "keep": _one_of("best", "last", "worst-group"),
    "tilt_over": _one_of("classes", "groups"),
    "method": _one_of(*METHODS),
    "keep_share": _PART,
    "source_only": _PART,
    "precision": _one_of("auto", "32"),
}


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_recipe(recipe: str | os.PathLike[str], *overrides: Mapping[str, Any]) -> Recipe:
    """A built-in recipe by name or a TOML file, changed by the `overrides` that are not None."""
    names = built_in_recipes()
    path = _BUILT_IN / f"{recipe}.toml" if recipe in names else Path(recipe)
    if not path.is_file():
        raise InputError(f"--recipe {recipe}: neither a file nor one of {', '.join(names)}")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a UTF-8 TOML recipe: {error}") from error
    given = {key: value for changes in overrides for key, value in changes.items() if value is not None}
    given |= {key: os.fspath(value) for key, value in given.items() if isinstance(value, os.PathLike)}
    if given.get("arch", values.get("arch")) != values.get("arch") and "arch" in values:
        values.pop("arch_options", None)
    if given.get("arch") == "enet":
        values.pop("encoder", None)
    values |= given
    known = Recipe.__dataclass_fields__
    if unknown := values.keys() - known:
        close = difflib.get_close_matches(min(unknown).lower(), known, 1)
        raise InputError(
            f"recipe {recipe}: unknown key '{min(unknown)}'" + "".join(f"; is it '{c}'?" for c in close)
        )
    try:
        return Recipe(**values)
    except ValueError as error:
        raise InputError(f"recipe {recipe}: {error}") from error
