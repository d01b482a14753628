"""Whatever a table, a label file or another tool's model holds, it is read or refused with a message."""

import json
from contextlib import suppress
from pathlib import Path

import onnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from geoseg import InputError
from geoseg.arrays import Box
from geoseg.data.polygons import xbd_labels
from geoseg.data.samples import Sample, described, values_of
from geoseg.models.loading import ModelOptions, load_model
from geoseg.rasters.grid import Grid
from tests.helpers import XBD, utm

DEEP = "[" * 100_000
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from([0, -1, 3, 64, 10**400, "", "0", "a", "Unet"]),
    lambda inner: (
        st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["0", "1", "classes", "name"]), inner)
    ),
    max_leaves=6,
)
MANY = settings(max_examples=80)


@MANY
@given(
    st.lists(
        st.sampled_from(["name", "a", "split", "val", "gsd_m", "nan", "1e999", "²", *',,;\t\n\n\r"\0\x85'])
    )
)
def test_tables(words):
    Path("tiles.csv").write_bytes(("name,split,gsd_m\na," * (len(words) % 2) + "".join(words)).encode())
    with suppress(InputError):
        samples = described([Sample(Path("a.png"), None)], Path("tiles.csv"), whole=True)
        assert samples[0].gsd is None or samples[0].gsd > 0
        assert values_of(samples, "split")[0] in ("train", "val", "test")


RINGS = [
    "0 0, 9 0, 9 9, 0 0",
    "0 0, 9 9, 9 0, 0 9, 0 0",
    "0 0, 9 0",
    "0 0, 1e999 0, 9 9, 0 0",
    "0 0, nan 0, 9 9, 0 0",
]
SHAPES = st.sampled_from(
    [*(f"POLYGON (({ring}))" for ring in RINGS), "POINT (1 1)", "POLYGON EMPTY", "CURVEPOLYGON EMPTY"]
)
BUILDINGS = st.fixed_dictionaries(
    {
        "wkt": SHAPES | VALUES,
        "properties": st.fixed_dictionaries({"subtype": st.just("destroyed") | VALUES}) | VALUES,
    }
)


@MANY
@given((st.lists(BUILDINGS, max_size=2).map(lambda xy: {"features": {"xy": xy}}) | VALUES).map(json.dumps))
@example(DEEP)
def test_xbd_labels(text):
    Path("a.json").write_text(text)
    grid = Grid(16, 16, utm(), None)
    with suppress(InputError):
        labels = xbd_labels(Path("a.json"), grid, grid, XBD)
        assert labels.channels(labels.read(Box(0, 0, 16, 16)))[15, 15] == 0


KEYS = (
    "model_type class_names resolution tile_size tiles_overlap seg_thresh geoseg_scheme standardization_mean"
)


@MANY
@given(
    key=st.sampled_from([*KEYS.split(), "standardization_std"]),
    text=VALUES.map(json.dumps) | st.text(max_size=3),
)
@example(key="class_names", text=DEEP)
def test_deepness_metadata(colour_model, key, text):
    proto = onnx.load(colour_model)
    onnx.helper.set_model_props(
        proto, {entry.key: entry.value for entry in proto.metadata_props} | {key: text}
    )
    onnx.save(proto, "a.onnx")
    with suppress(InputError):
        assert len(load_model("a.onnx").scheme.classes) == 5


@MANY
@given(st.dictionaries(st.sampled_from(["_model_class", "in_channels", "classes", "encoder_name"]), VALUES))
def test_smp_configurations(changes):
    Path("m").mkdir(exist_ok=True)
    Path("m/model.safetensors").touch()
    Path("m/config.json").write_text(json.dumps({"_model_class": "Unet", "classes": 2} | changes))
    with suppress(InputError):
        assert load_model("m", ModelOptions("background,building", 0.5, "0..1")).output_channels in (1, 2)
