"""Class schemes: what each value of a class map means."""

import colorsys
import os
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from geoseg.errors import InputError

NODATA = 255
MAX_CLASSES = 254
# What a building can be besides one of a scheme's grades.
NOT_ASSESSED, NOT_A_BUILDING = "not-assessed", "background"
# After xBD's scale (Gupta et al. 2019).
_MEANINGS = {
    "no-damage": "The roof is whole, with no burn marks, and no water or mud lies around the building.",
    "minor-damage": "Some roofing is missing, cracked or burnt, or water or mud lies close by.",
    "major-damage": "Part of the roof or the walls has collapsed, or water or mud surrounds the building.",
    "destroyed": "The building has collapsed or burnt out, is covered by water or mud, or is gone.",
    NOT_ASSESSED: "The building cannot be seen, as under cloud, smoke or trees. It may be damaged.",
}
_COLOUR = re.compile("#[0-9a-fA-F]{6}")


@dataclass(frozen=True)
class MapClass:
    """One class. `damaged` is None for a class that says nothing about damage.

    `includes` names the classes of other schemes that merge into this one.
    """

    id: int
    name: str
    colour: str
    building: bool = False
    damaged: bool | None = None
    includes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ValueError(f"class {self.id} needs a name")
        if type(self.id) is not int or not 0 <= self.id < NODATA:
            raise ValueError(f"class '{self.name}' has id {self.id!r}; ids are whole numbers from 0 to 254")
        if not _COLOUR.fullmatch(str(self.colour)):
            raise ValueError(f"class '{self.name}' has colour {self.colour!r}; write it like \"#d55e00\"")
        if not isinstance(self.building, bool) or not isinstance(self.damaged, bool | None):
            raise ValueError(f"class '{self.name}': building and damaged are true or false, without quotes")
        if self.damaged is not None and not self.building:
            raise ValueError(f"class '{self.name}' sets damaged, so it needs building = true")

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))


@dataclass(frozen=True)
class Scheme:
    """Classes in the order of a model's output channels, buildings from least to most damaged.

    In label files, 255 and the values or colours in `ignore` mean unlabelled.
    """

    name: str
    classes: tuple[MapClass, ...]
    ignore: tuple[int | str, ...] = ()

    def __post_init__(self) -> None:
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"a scheme has 2 to {MAX_CLASSES} classes, not {len(self.classes)}")
        for kind, values in ("id", self.ids), ("name", list(map(class_key, self.names))):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise ValueError(f"two classes have the {kind} {repeated[0]!r}")
        for value in self.ignore:
            if value in self.ids or not (type(value) is int or _COLOUR.fullmatch(str(value))):
                raise ValueError(f"ignore takes colours and values that are no class's id, not {value!r}")

    @property
    def ids(self) -> list[int]:
        return [entry.id for entry in self.classes]

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    @property
    def names_by_id(self) -> dict[int, str]:
        return {entry.id: entry.name for entry in self.classes}

    @property
    def grades(self) -> list[MapClass]:
        """The building classes."""
        return [entry for entry in self.classes if entry.building]

    @property
    def grade_channels(self) -> list[int]:
        return [channel for channel, entry in enumerate(self.classes) if entry.building]

    @property
    def background(self) -> int | None:
        """The channel of the class called background."""
        return next((n for n, name in enumerate(self.names) if class_key(name) == "background"), None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def channels_in(self, merged: Scheme) -> list[int]:
        """For each class, its position in a scheme that has or includes its name."""
        homes = {
            class_key(name): n
            for n, entry in enumerate(merged.classes)
            for name in (entry.name, *entry.includes)
        }
        if homeless := [name for name in self.names if class_key(name) not in homes]:
            raise InputError(
                f"the class '{homeless[0]}' of '{self.name}' is neither in the scheme '{merged.name}' "
                "nor in the includes of one of its classes"
            )
        return [homes[class_key(name)] for name in self.names]

    def merge_table(self, merged: Scheme) -> bytes:
        """`channels_in` for every byte, with NODATA for those that are no channel."""
        return bytes(self.channels_in(merged)).ljust(NODATA + 1, bytes([NODATA]))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], source: str) -> Scheme:
        """Build a scheme from stored fields. `source` names their origin in errors."""
        try:
            entries = fields.get("classes")
            if not isinstance(entries, list | tuple):
                raise ValueError("it has no list of classes")
            classes = tuple(_map_class(position, entry) for position, entry in enumerate(entries))
            if unknown := fields.keys() - cls.__dataclass_fields__:
                raise ValueError(f"unknown key '{min(unknown)}'; a scheme has name, classes and ignore")
            return cls(str(fields.get("name", "custom")), classes, tuple(fields.get("ignore", ())))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{source}: not a valid class scheme: {error}") from error


def class_key(value: object) -> str:
    """A class's name or id, spelled one way however it was typed."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return re.sub(r"[\s_]+", "-", str(value).strip().lower())


def meaning_of(grade: str) -> str | None:
    """What a grade looks like from above, if it is a well-known one."""
    return _MEANINGS.get(class_key(grade).removeprefix("building-"))


def _map_class(position: int, entry: Mapping[str, Any]) -> MapClass:
    if unknown := entry.keys() - MapClass.__dataclass_fields__:
        known = ", ".join(MapClass.__dataclass_fields__)
        raise ValueError(f"unknown key '{min(unknown)}'; a class has {known}")
    # Golden-angle hues keep neighbouring classes apart.
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(position * 0.382 % 1, 0.6, 0.85))
    colour = "#f0f0f0" if entry.get("name") == "background" else f"#{red:02x}{green:02x}{blue:02x}"
    defaults: dict[str, Any] = {"id": position, "name": "", "colour": colour}
    if isinstance(includes := entry.get("includes", ()), str):
        raise ValueError(f'includes is a list, such as ["{includes}"]')
    return MapClass(**{**defaults, **entry, "includes": tuple(includes)})


_BUILT_IN = Path(__file__).with_name("scheme_files")


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def read_scheme(path: Path) -> Scheme:
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a UTF-8 TOML class scheme: {error}") from error
    return Scheme.from_dict({"name": path.stem, **fields}, str(path))


def scheme_from_names(names: Sequence[str], source: str) -> Scheme:
    """A scheme from bare names. Those that speak only of buildings or their damage are buildings."""
    xbd = {entry.name: asdict(entry) for entry in load_scheme("xbd").classes}
    entries = [
        xbd.get(class_key(name), _read_name(name)) | {"id": position, "name": name.strip()}
        for position, name in enumerate(names)
    ]
    if {entry.get("damaged") for entry in entries} == {True, None}:
        for entry in entries:
            if entry["building"]:  # beside Damaged Building, Building is an undamaged one
                entry["damaged"] = bool(entry.get("damaged"))
    return Scheme.from_dict({"classes": entries}, source)


_BUILDING_WORDS = {"building", "buildings"}
_DAMAGE_WORDS = {"damage", "damaged", "destroyed", "collapsed", "flooded", "affected", "minor", "major"}
_SOUND_WORDS = {"undamaged", "intact", "standing"}
_NEGATIONS = {"no", "not", "non", "un"}
_DEGREES = {"visible", "slight", "moderate", "severe", "heavy", "partial", "partially", "total", "totally"}


def _read_name(name: str) -> dict[str, Any]:
    words = set(re.findall(r"[^\W\d_]+", name.lower()))
    states = words & (_DAMAGE_WORDS | _SOUND_WORDS)
    if "flooded" in words and not words & _BUILDING_WORDS:
        return {"building": False}  # it may be said of any ground
    if states and words <= states | _BUILDING_WORDS | _NEGATIONS | _DEGREES:
        return {"building": True, "damaged": bool(words & _DAMAGE_WORDS) and not words & _NEGATIONS}
    return {"building": class_key(name) in _BUILDING_WORDS}


SchemeLike = Scheme | str | os.PathLike[str] | Sequence[str]


def load_scheme(classes: SchemeLike) -> Scheme:
    """A built-in scheme by name, a TOML file, or class names (a list, or joined by commas)."""
    if isinstance(classes, Scheme):
        return classes
    if not isinstance(classes, str | os.PathLike):
        return scheme_from_names(classes, "--classes")
    text = os.fspath(classes)
    if text.lower() in built_in_names():
        return read_scheme(_BUILT_IN / f"{text.lower()}.toml")
    if text.lower().endswith(".toml"):
        return read_scheme(Path(text))
    if "," in text:
        return scheme_from_names(text.split(","), "--classes")
    raise InputError(
        f"--classes {text}: give a built-in scheme ({', '.join(built_in_names())}), a .toml file, "
        "or names such as background,building"
    )
