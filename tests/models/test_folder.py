import json
import random
import shutil
from pathlib import Path

import pytest

from geoseg.models.loading import BUNDLED
from tests.helpers import run

ODD_VALUES = [
    None,
    0,
    -1,
    10**400,
    float("inf"),
    float("nan"),
    True,
    "",
    "x",
    [],
    [None],
    [[]],
    {},
    {"a": None},
]


@pytest.fixture
def description():
    shutil.copytree(BUNDLED / "damage", "model")
    return Path("model/model.json")


def places_in(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places_in(node[key])


def test_a_null_score_is_left_out(description):
    fields = json.loads(description.read_text())
    fields["card"]["scores"] = {"F1 flooded": None, "F1 burnt": 0.5}
    description.write_text(json.dumps(fields))
    shown = run("info", "model").stdout
    assert "F1 burnt" in shown and "flooded" not in shown


def test_any_description_gives_a_model_or_a_message(description):
    dice, fields = random.Random(0), json.loads(description.read_text())
    texts = ["[" * 100_000, "{" * 100_000]
    for node, key in list(places_in(fields)):
        kept = node[key]
        for node[key] in dice.sample(ODD_VALUES, 4):
            texts.append(json.dumps(fields))
        node[key] = kept
    codes = set()
    for text in texts:
        description.write_text(text)
        result = run("info", "model")
        assert "nexpected" not in result.stderr, result.stderr
        codes.add(result.exit_code)
    assert codes == {0, 2}
