import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import segmentation_models_pytorch as smp
import torch

import geoseg
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import BUNDLED, bundled_names, load_model
from tests.helpers import painted, read_band, village, write_colour_model, write_raster, write_village


@pytest.mark.parametrize("name", bundled_names())
def test_bundled_models_are_small_and_carry_their_card(name):
    card, readme = load_model(name).card, (BUNDLED / name / "README.md").read_text(encoding="utf-8")
    assert "CC BY-NC-SA 4.0" in card.licence
    assert "unvalidated on drone imagery" in card.limits
    assert len(card.scores) == 5
    assert all(f"{score:.3f}" in readme for score in card.scores.values())
    assert sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= 20_000_000


def changed_folder(**changes):
    folder = Path(shutil.copytree(BUNDLED / "damage-baseline", "model"))
    description = json.loads((folder / "model.json").read_text()) | changes
    (folder / "model.json").write_text(json.dumps(description))
    return folder


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 3}, "Upgrade geoseg"),
        ({"gsd": -1}, "positive number"),
        ({"window": 10**6}, "window must be"),
        ({"mean": [0.5]}, "3 bands"),
        ({"architecture": {"name": "os.system", "options": {}}}, "unknown architecture"),
        (
            {"architecture": {"name": "unet", "options": {"encoder_name": "tu-hf-hub:a/b"}}},
            "outside its folder",
        ),
        ({"architecture": {"name": "unet", "options": {"encoder_name": "resnet18"}}}, "does not fit"),
    ],
)
def test_a_bad_model_folder_names_its_fault(changes, cause):
    with pytest.raises(geoseg.InputError, match=cause):
        load_network(load_model(changed_folder(**changes)))


def test_an_smp_folder_is_asked_about_then_run_as_torch_runs_it(caplog):
    torch.manual_seed(0)
    network = smp.FPN("resnet18", encoder_weights=None, classes=3).eval()
    network.save_pretrained("fpn")
    pixels = painted(village(128, 128))
    write_raster("a.tif", pixels)
    with pytest.raises(geoseg.InputError, match=r"--classes.*--model-gsd.*--normalise"):
        geoseg.predict("a.tif", model="fpn")
    assert len(geoseg.info("fpn").needs) == 3
    said = {"classes": "background,building,road", "model_gsd": 0.5, "normalise": "-1..1", "window": 128}
    with caplog.at_level("INFO", "geoseg"):
        for _ in range(2):
            result = geoseg.predict("a.tif", model="fpn", overwrite=True, precision="float32", **said)
    assert caplog.text.count("Preparing") == 1
    expected = network(torch.from_numpy(pixels[None]) / 127.5 - 1)[0].argmax(0).numpy()
    assert (read_band(result.class_map) == expected).mean() > 0.999


def test_pickled_weights_are_never_loaded():
    Path("old").mkdir()
    Path("old/config.json").write_text('{"_model_class": "Unet"}')
    Path("old/pytorch_model.bin").touch()
    with pytest.raises(geoseg.InputError, match="pickled"):
        load_model("old")


def test_a_bare_onnx_file_is_asked_about():
    model = write_colour_model("bare.onnx", model_type=None, class_names=None, resolution=None)
    with pytest.raises(geoseg.InputError, match=r"--classes.*--model-gsd.*--normalise"):
        geoseg.predict(write_village(), model=model)
    said = {"model": model, "model_gsd": "native", "normalise": "0..1"}
    with pytest.raises(geoseg.InputError, match="5 classes apart, but 2"):
        geoseg.predict("village.tif", classes="background,building", **said)
    assert np.array_equal(
        read_band(geoseg.predict("village.tif", classes="xbd", **said).class_map), village()
    )


def test_deepness_standardisation_is_applied():
    model = write_colour_model("a.onnx", standardization_mean=[0.6] * 3, standardization_std=[0.25] * 3)
    washed_out = write_raster("a.tif", painted(village()) // 4 + 153)
    assert np.array_equal(read_band(geoseg.predict(washed_out, model=model).class_map), village())


@pytest.mark.parametrize("ending", [None, "Sigmoid"])
def test_one_output_channel_means_that_class_or_background(ending):
    model = write_colour_model("a.onnx", ending=ending, channels=slice(1, 2), class_names={0: "building"})
    result = geoseg.predict(write_village(), model=model)
    assert np.array_equal(read_band(result.class_map), village() == 1)
    assert result.counts == {"building": 15}


@pytest.mark.parametrize(
    ("options", "cause"), [({"model_type": "Detector"}, "Detector"), ({"ending": "ArgMax"}, "class numbers")]
)
def test_onnx_files_that_are_no_segmenters_are_refused(options, cause):
    with pytest.raises(geoseg.InputError, match=cause):
        load_model(write_colour_model("a.onnx", **options))


@pytest.mark.parametrize("name", ["model.onnx", "model.json"])
def test_a_damaged_file_of_a_model_is_named(name):
    path = changed_folder() / name
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(geoseg.InputError, match=name):
        geoseg.predict(write_village(), model="model", device="cpu")


@pytest.mark.parametrize("model", ["model", "model/model.onnx"])
@pytest.mark.parametrize("absolute", [False, True])
def test_a_graph_cannot_take_weights_from_outside_its_folder(model, absolute):
    graph = changed_folder() / "model.onnx"
    proto = onnx.load(write_colour_model("colours.onnx"))
    kernel = proto.graph.initializer[0]
    Path("outside.bin").write_bytes(kernel.raw_data)
    kernel.ClearField("raw_data")
    kernel.data_location = onnx.TensorProto.EXTERNAL
    kernel.external_data.add(
        key="location", value=str(Path("outside.bin").absolute()) if absolute else "../outside.bin"
    )
    graph.write_bytes(proto.SerializeToString())
    with pytest.raises(geoseg.InputError, match=r"outside its folder|cannot be loaded"):
        geoseg.predict(write_village(), model=model, device="cpu", window=64)


def test_scores_that_are_not_numbers_are_an_error():
    proto = onnx.load(write_colour_model("m.onnx"))
    proto.graph.initializer[1].raw_data = np.array([0, 0, np.nan, 0, 0], np.float32).tobytes()
    onnx.save(proto, "m.onnx")
    with pytest.raises(geoseg.GeosegError, match="not numbers"):
        geoseg.predict(write_village(), model="m.onnx")
