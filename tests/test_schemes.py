from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoseg import InputError
from geoseg.schemes import Scheme, built_in_names, load_scheme

OWN = """
classes = [
    { name = "background" },
    { name = "tôle", id = 7, colour = "#aa0000", building = true, damaged = true },
]
"""


@pytest.mark.parametrize("name", built_in_names())
def test_built_in_schemes_survive_storage_and_have_distinct_colours(name):
    scheme = load_scheme(name)
    assert Scheme.from_dict(scheme.to_dict(), "test") == scheme
    assert len({entry.colour for entry in scheme.classes}) == len(scheme.classes)


def test_the_papers_merge_leaves_destroyed_or_not():
    original, merged = load_scheme("rescuenet-2021"), load_scheme("hrud")
    assert original.channels_in(merged) == [0, 1, 2, 3, 3, 3, 4, 5, 6, 7, 8, 9]
    assert [grade.damaged for grade in merged.grades] == [False, True]


def test_a_merge_that_would_lose_a_class_is_refused():
    with pytest.raises(InputError, match="'debris'"):
        load_scheme("rescuenet-2021").channels_in(load_scheme("xbd"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_users_file_as_any_editor_saves_it(encoding):
    Path("own.toml").write_text(OWN, encoding=encoding, newline="\r\n")
    scheme = load_scheme("own.toml")
    assert (scheme.name, scheme.names_by_id, scheme.grade_channels) == (
        "own",
        {0: "background", 7: "tôle"},
        [1],
    )


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        ("id = 7", "id = 0", "two classes have the id 0"),
        ("id = 7", "id = 255", "0 to 254"),
        ("colour", "color", "unknown key 'color'"),
        ("#aa0000", "red", "write it like"),
        ("building = true", 'building = "true"', "without quotes"),
        ("building = true,", "", "needs building = true"),
        ("},\n]", "},", "TOML"),
    ],
)
def test_a_bad_file_names_its_fault(good, bad, cause):
    Path("own.toml").write_text(OWN.replace(good, bad), encoding="utf-8")
    with pytest.raises(InputError, match=f"own.toml.*{cause}"):
        load_scheme("own.toml")


def test_bare_names_recognise_buildings_and_grades():
    scheme = load_scheme("Background, Building, road, No damage,destroyed")
    assert scheme.grade_channels == [1, 3, 4]
    assert [grade.damaged for grade in scheme.grades] == [None, False, True]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 300) | st.floats() | st.sampled_from(["", "a", "#aa0000"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)
KEYS = st.sampled_from(["id", "name", "colour", "building", "damaged", "includes"])


@settings(max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=2), VALUES)
def test_any_fields_give_a_usable_scheme_or_a_message(changes, ignore):
    fields = {"classes": [{"name": "background"}, {"name": "roof"} | changes], "ignore": ignore or []}
    with suppress(InputError):
        scheme = Scheme.from_dict(fields, "test")
        assert len(scheme.channels_in(scheme)) == len(scheme.classes[1].rgb) - 1


def test_a_deeply_nested_file_gets_a_message():
    Path("deep.toml").write_text("a = " + "[" * 5000 + "]" * 5000)
    with pytest.raises(InputError, match=r"deep\.toml"):
        load_scheme("deep.toml")
