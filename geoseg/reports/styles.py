"""QGIS styles, as QML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from geoseg.schemes import NOT_A_BUILDING, NOT_ASSESSED, Scheme

UNKNOWN = "#999999"
# ColorBrewer's Purples, which reads in order under any colour vision and is no grade's colour.
SHARE_COLOURS = ("#f2f0f7", "#cbc9e2", "#9e9ac8", "#756bb1", "#54278f")
SHARE_BREAKS = (0.1, 0.25, 0.5, 0.75)
# Beyond 1:7,500 a house is about 1 mm wide. QGIS has no true scale for imagery with no CRS.
_IS_FAR = "coalesce(@map_scale > 7500 AND @map_units != 'unknown', false)"
# QGIS evaluates it after any edit of a row, and sees only the new values.
_IS_REVIEWED = 'if("reviewed" OR "damage" IS NOT coalesce("regraded_damage", "model_damage"), true, false)'
_READ_ONLY = ("model_damage", "regraded_damage", "review_order")
# The legend is drawn with no zone.
_ZONE_FILL = (
    f"""CASE WHEN "zone" IS NULL THEN 'solid' WHEN NOT {_IS_FAR} THEN 'no' """
    """WHEN "covered_share" < 0.5 THEN 'b_diagonal' ELSE 'solid' END"""
)
_BORDER = "#333333"
_MULTIPLY = "6"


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


def grade_colours(scheme: Scheme, given: bool = True) -> dict[str, str]:
    return {grade.name: grade.colour for grade in scheme.grades} | ({NOT_ASSESSED: UNKNOWN} if given else {})


def share_legend() -> list[tuple[str, str]]:
    edges = (0, *SHARE_BREAKS, 1)
    return [
        (f"{edges[n]:.0%} to {edges[n + 1]:.0%} damaged", colour) for n, colour in enumerate(SHARE_COLOURS)
    ]


def rule_style(rules: Sequence[Rule], opacity: float) -> str:
    """Polygons filled by the rules that they pass."""
    root = _rule_renderer()
    for rule in rules:
        _add_fill(root, rule, opacity)
    return tostring(root, encoding="unicode")


def record_styles(scheme: Scheme) -> dict[str, str]:
    """The style of each layer that a record can have."""
    return {
        "buildings": _building_style(scheme, line="solid", dot="circle"),
        "unmatched": _building_style(scheme, line="dash", dot="diamond"),
        "zones": _zone_style(any(grade.damaged for grade in scheme.grades)),
    }


def _building_style(scheme: Scheme, line: str, dot: str) -> str:
    """Outlines when near, so that roofs stay visible, and dots when far, the worst grade on top."""
    root = _rule_renderer()
    levels = {grade.name: level for level, grade in enumerate(scheme.grades, 1)}
    for name, colour in grade_colours(scheme).items():
        symbol, level = _add_rule(root, name, _has_damage(name)), levels.get(name, 0)
        outline = {"line_color": colour, "line_width": "0.5", "line_style": line, "joinstyle": "miter"}
        _add_layer(symbol, "SimpleLine", outline, {"enabled": f"NOT {_IS_FAR}"}, level)
        centre = _add_layer(symbol, "CentroidFill", {"point_on_all_parts": "0"}, {"enabled": _IS_FAR}, level)
        marker = {
            "name": dot,
            "color": colour,
            "size": "1.5",
            "outline_color": "#ffffff",
            "outline_width": "0.1",
        }
        _add_layer(
            SubElement(centre, "symbol", type="marker", name=f"@{symbol.get('name')}@1"),
            "SimpleMarker",
            marker,
        )
    dotted = {"line_color": UNKNOWN, "line_width": "0.3", "line_style": "dot"}
    for label, test in ("not a building", _has_damage(NOT_A_BUILDING)), ("other", "ELSE"):
        _add_layer(_add_rule(root, label, test), "SimpleLine", dotted)
    _add_form(root, {name: name for name in grade_colours(scheme)} | {"not a building": NOT_A_BUILDING})
    return tostring(root, encoding="unicode")


def _has_damage(name: str) -> str:
    return '"damage" = \'' + name.replace("\\", "\\\\").replace("'", "''") + "'"


def _add_form(root: Element, choices: Mapping[str, str]) -> None:
    """A drop-down list for `damage`, which ticks `reviewed`."""
    field = SubElement(SubElement(root, "fieldConfiguration"), "field", name="damage")
    config = SubElement(SubElement(field, "editWidget", type="ValueMap"), "config")
    listed = SubElement(_add_options(config, {}), "Option", name="map", type="List")
    for label, value in choices.items():
        _add_options(listed, {label: value})
    SubElement(
        SubElement(root, "defaults"), "default", field="reviewed", expression=_IS_REVIEWED, applyOnUpdate="1"
    )
    editable = SubElement(root, "editable")
    for name in _READ_ONLY:
        SubElement(editable, "field", name=name, editable="0")


def _zone_style(has_damage: bool) -> str:
    """Shaded only when far, so that roofs keep their colours, and hatched where most was not seen."""
    root, edges = _rule_renderer(), (0, *SHARE_BREAKS, 2)
    if has_damage:
        for n, (label, colour) in enumerate(share_legend()):
            test = f'"damaged_share" >= {edges[n]} AND "damaged_share" < {edges[n + 1]}'
            _add_fill(root, Rule(label, test, colour, outline=_BORDER), 0.6, {"fillStyle": _ZONE_FILL})
        explanation = Rule("under half of it has imagery", "FALSE", SHARE_COLOURS[-1], "b_diagonal", _BORDER)
        _add_fill(root, explanation, 0.6)
    _add_fill(
        root, Rule("no building assessed" if has_damage else "zone", "ELSE", UNKNOWN, "no", _BORDER), 0.6
    )
    # Zones multiply with the imagery, which a plain fill would wash out.
    SubElement(root, "blendMode").text = _MULTIPLY
    root.set("labelsEnabled", "1")
    text = SubElement(SubElement(SubElement(root, "labeling", type="simple"), "settings"), "text-style")
    text.attrib |= {"fieldName": "zone", "fontSize": "10", "textColor": "0,0,0,255", "textOpacity": "1"}
    SubElement(
        text, "text-buffer", bufferDraw="1", bufferSize="1", bufferColor="255,255,255,255", bufferOpacity="1"
    )
    return tostring(root, encoding="unicode")


def _rule_renderer() -> Element:
    root = Element("qgis", version="3.22")
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    SubElement(renderer, "rules", key="root")
    SubElement(renderer, "symbols")
    return root


def _add_rule(root: Element, label: str, test: str, opacity: float = 1.0) -> Element:
    """Returns the rule's symbol, which has no layers yet."""
    rules, symbols = next(root.iter("rules")), next(root.iter("symbols"))
    number = str(len(rules))
    SubElement(rules, "rule", key=number, symbol=number, label=label, filter=test)
    return SubElement(symbols, "symbol", name=number, type="fill", alpha=str(opacity))


def _add_fill(
    root: Element, rule: Rule, opacity: float, expressions: Mapping[str, str] | None = None
) -> None:
    settings = {
        "color": rule.colour,
        "style": rule.fill,
        "outline_color": rule.outline,
        "outline_width": "0.3",
    }
    _add_layer(_add_rule(root, rule.label, rule.test, opacity), "SimpleFill", settings, expressions)


def _add_layer(
    symbol: Element,
    kind: str,
    settings: Mapping[str, str],
    expressions: Mapping[str, str] | None = None,
    level: int = 0,
) -> Element:
    """`expressions` set properties as the map is drawn. A higher `level` is drawn later."""
    layer = SubElement(symbol, "layer", {"class": kind, "pass": str(level)})
    _add_options(layer, settings)
    defined = _add_options(SubElement(layer, "data_defined_properties"), {"type": "collection"})
    properties = SubElement(defined, "Option", name="properties", type="Map")
    for name, expression in (expressions or {}).items():
        _add_options(properties, {"active": "true", "type": "3", "expression": expression}).set("name", name)
    return layer


def _add_options(parent: Element, settings: Mapping[str, str]) -> Element:
    options = SubElement(parent, "Option", type="Map")
    for name, value in settings.items():
        SubElement(options, "Option", name=name, value=value, type="QString")
    return options
