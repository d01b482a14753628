"""QGIS styles, as QML."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from geoseg.schemes import NOT_ASSESSED, Scheme

UNKNOWN = "#999999"
# ColorBrewer's Purples, which reads in order under any colour vision and is no grade's colour.
SHARE_COLOURS = ("#f2f0f7", "#cbc9e2", "#9e9ac8", "#756bb1", "#54278f")
SHARE_BREAKS = (0.1, 0.25, 0.5, 0.75)


class Rule(NamedTuple):
    label: str
    test: str
    colour: str
    fill: str = "solid"
    outline: str = "#ffffff"


@dataclass(frozen=True)
class LegendEntry:
    """How to draw one value of a class map over its imagery."""

    id: int
    name: str
    colour: str
    opacity: float


def class_legend(scheme: Scheme) -> list[LegendEntry]:
    return [
        LegendEntry(entry.id, entry.name, entry.colour, 0.0 if channel == scheme.background else 0.35)
        for channel, entry in enumerate(scheme.classes)
    ]


def rule_style(
    rules: Sequence[Rule], opacity: float, choices: Sequence[str] = (), labels: str | None = None
) -> str:
    """`choices` become a drop-down list for the field `damage`. Zones have `labels`, a field."""
    root = Element("qgis", version="3.22", labelsEnabled=str(int(bool(labels))))
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    tests, symbols = SubElement(renderer, "rules", key="root"), SubElement(renderer, "symbols")
    for number, rule in enumerate(rules):
        SubElement(tests, "rule", key=str(number), symbol=str(number), label=rule.label, filter=rule.test)
        symbol = SubElement(symbols, "symbol", name=str(number), type="fill", alpha=str(opacity))
        settings = {
            "color": rule.colour,
            "style": rule.fill,
            "outline_color": rule.outline,
            "outline_width": "0.3",
        }
        _options(
            SubElement(SubElement(symbol, "layer", {"class": "SimpleFill"}), "Option", type="Map"), settings
        )
    if choices:
        field = SubElement(SubElement(root, "fieldConfiguration"), "field", name="damage")
        config = SubElement(
            SubElement(SubElement(field, "editWidget", type="ValueMap"), "config"), "Option", type="Map"
        )
        listed = SubElement(config, "Option", name="map", type="List")
        for choice in choices:
            _options(SubElement(listed, "Option", type="Map"), {choice: choice})
    if labels:
        # Zones multiply with the imagery, which a plain fill would wash out.
        SubElement(root, "blendMode").text = "6"
        text = SubElement(SubElement(SubElement(root, "labeling", type="simple"), "settings"), "text-style")
        text.attrib |= {"fieldName": labels, "fontSize": "10", "textColor": "0,0,0,255", "textOpacity": "1"}
        SubElement(
            text,
            "text-buffer",
            bufferDraw="1",
            bufferSize="1",
            bufferColor="255,255,255,255",
            bufferOpacity="1",
        )
    return tostring(root, encoding="unicode")


def _options(parent: Element, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        SubElement(parent, "Option", name=name, value=value, type="QString")


def grade_colours(scheme: Scheme, given: bool = True) -> dict[str, str]:
    return {grade.name: grade.colour for grade in scheme.grades} | ({NOT_ASSESSED: UNKNOWN} if given else {})


def building_style(scheme: Scheme, given: bool, fill: str = "solid") -> str:
    def has(name: str) -> str:
        return '"damage" = \'' + name.replace("\\", "\\\\").replace("'", "''") + "'"

    rules = [
        Rule(name, has(name), colour, fill, colour) for name, colour in grade_colours(scheme, given).items()
    ]
    return rule_style(
        [*rules, Rule("other", "ELSE", UNKNOWN, "no", UNKNOWN)], 0.55, [*grade_colours(scheme), "background"]
    )


def share_legend() -> list[tuple[str, str]]:
    edges = (0, *SHARE_BREAKS, 1)
    return [
        (f"{edges[n]:.0%} to {edges[n + 1]:.0%} damaged", colour) for n, colour in enumerate(SHARE_COLOURS)
    ]


def zone_style(has_damage: bool) -> str:
    edges = (0, *SHARE_BREAKS, 2)
    rules = [
        Rule(
            label,
            f'"damaged_share" >= {edges[n]} AND "damaged_share" < {edges[n + 1]}',
            colour,
            outline="#333333",
        )
        for n, (label, colour) in enumerate(share_legend() if has_damage else [])
    ]
    rest = Rule("no building assessed" if has_damage else "zone", "ELSE", UNKNOWN, "no", "#333333")
    return rule_style([*rules, rest], 0.6, labels="zone")
