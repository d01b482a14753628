import json
import random
from dataclasses import asdict
from pathlib import Path

import pytest

from geoseg import InputError
from geoseg.training.optimisers import rate_factor
from geoseg.training.recipes import Recipe, load_recipe
from tests.helpers import ROOT


def test_the_papers_recipes_hold_the_papers_figures():
    rednet, loveda = load_recipe("rednet-hrud", {}), load_recipe("loveda", {})
    assert (rednet.arch, rednet.encoder, rednet.crop, rednet.learning_rate) == (
        "rednet",
        "resnet101",
        713,
        1e-4,
    )
    assert (loveda.encoder, loveda.crop, loveda.batch_size, loveda.steps) == ("resnet50", 512, 16, 15000)
    for recipe in rednet, loveda:
        assert (recipe.optimiser, recipe.weight_decay, recipe.dice) == ("sgd", 1e-4, 0)
        assert rate_factor(0, recipe) == 1
        assert rate_factor(recipe.steps // 2, recipe) == pytest.approx(0.5**0.9)


def test_options_win_over_the_file():
    recipe = load_recipe("rednet-hrud", {"arch": "enet", "steps": 5, "seed": None})
    assert (recipe.arch, recipe.encoder, recipe.steps, recipe.seed) == ("enet", None, 5, 0)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("learning-rate = 0.1", "is it 'learning_rate'"),
        ('steps = "100"', "steps must be a whole number"),
        ("flips = 1", "true or false"),
        ("scale = [2, 1]", "the smaller first"),
        ("steps: 100", "line 1"),
    ],
)
def test_a_bad_recipe_names_its_fault(line, cause):
    Path("own.toml").write_text(line)
    with pytest.raises(InputError, match=f"own.toml.*{cause}"):
        load_recipe("own.toml", {})


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    assert [key for key in Recipe.__dataclass_fields__ if f"`{key}`" not in manual] == []


ODD_VALUES = [
    "0",
    "-1",
    "1e999",
    "nan",
    "true",
    '""',
    "[]",
    "{}",
    "1979-05-27",
    "[[1]]",
    "{a = {b = 1}}",
    "9" * 5000,
]


def test_any_text_gives_a_recipe_or_a_message():
    dice = random.Random(0)
    deep = ["steps = " + "[" * 2000, "arch_options" + ".a" * 2000 + " = 1", "steps" + ".a" * 2000 + " = 1"]
    texts = deep + [f"{key} = {value}" for key in Recipe.__dataclass_fields__ for value in ODD_VALUES]
    whole = (ROOT / "geoseg/training/recipe_files/damage.toml").read_text()
    texts += [
        "".join(dice.choice('[]{}=."\\\0') if dice.random() < 0.003 else c for c in whole) for _ in range(200)
    ]
    refused = 0
    for text in texts:
        Path("own.toml").write_text(text)
        try:
            json.dumps(asdict(load_recipe("own.toml")))
        except InputError:
            refused += 1
    assert len(texts) / 2 < refused < len(texts)
