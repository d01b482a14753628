"""The tests' half that runs in QGIS's Python. It answers a call on each line of stdin."""

import json
import os
import sys
import threading
import time
import traceback

from qgis import core, utils

ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
PROFILE = os.environ["QGIS_CUSTOM_CONFIG_PATH"] + "/profiles/default"
APPLICATION = core.QgsApplication([], True, PROFILE)
APPLICATION.initQgis()
PROJECT = core.QgsProject.instance()

import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402
from processing.core.ProcessingConfig import ProcessingConfig  # noqa: E402

Processing.initialize()
sys.path.insert(0, PROFILE + "/python/plugins")
assert utils.loadPlugin("geoseg_processing") and utils.startProcessingPlugin("geoseg_processing")


class Feedback(core.QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.commands, self.steps = [], []

    def pushCommandInfo(self, text):
        self.commands.append(text)


def _feedback(on_progress=lambda: None):
    from qgis.PyQt.QtCore import Qt

    feedback = Feedback()
    feedback.progressChanged.connect(
        lambda percent: (feedback.steps.append(percent), percent and on_progress()),
        Qt.ConnectionType.DirectConnection,
    )
    return feedback


def run(algorithm, parameters, load=False, feedback=None):
    feedback = feedback or _feedback()
    answer = {"commands": feedback.commands, "progress": feedback.steps}
    try:
        call = processing.runAndLoadResults if load else processing.run
        return answer | {"outputs": call(algorithm, parameters, feedback=feedback)}
    except core.QgsProcessingException as error:
        return answer | {"error": str(error)}


def run_and_load(algorithm, parameters):
    """The legend of each layer that the project gets."""
    PROJECT.clear()
    assert "error" not in run(algorithm, parameters, load=True)
    return {
        layer.name().partition(" (")[0]: [entry.label for entry in layer.renderer().classes()]
        if isinstance(layer, core.QgsRasterLayer)
        else [entry.label() for entry in layer.renderer().legendSymbolItems()]
        for layer in PROJECT.mapLayers().values()
    }


def run_on_layer(algorithm, parameters, name, source, state):
    """Give the parameter `name` the features of `source`, from a layer in some `state`."""
    PROJECT.clear()
    layer = core.QgsVectorLayer(source, "my layer")
    first = next(layer.getFeatures())
    if state == "memory":
        layer = layer.materialize(core.QgsFeatureRequest())
    elif state == "filtered":
        layer.setSubsetString(f"fid = {first.id()}")
    elif state == "selected":
        layer.selectByIds([first.id()])
    elif state == "edited":
        drawn = core.QgsVectorLayerUtils.createFeature(layer, first.geometry(), {1: "just drawn"})
        assert layer.startEditing() and layer.addFeature(drawn)
    PROJECT.addMapLayer(layer)
    chosen = core.QgsProcessingFeatureSourceDefinition(layer.id(), state == "selected")
    return run(algorithm, {**parameters, name: chosen})


def run_on_web_tiles():
    layer = core.QgsRasterLayer("type=xyz&url=file:///tiles/{z}/{x}/{y}.png", "Base map", "wms")
    return run("geoseg:predict", {"INPUT": layer, "OUTPUT": "TEMPORARY_OUTPUT"})


def run_and_cancel(algorithm, parameters):
    moving, cancelled = threading.Event(), []
    feedback = _feedback(moving.set)

    def cancel():
        moving.wait()
        cancelled.append(time.monotonic())
        feedback.cancel()

    threading.Thread(target=cancel, daemon=True).start()
    return run(algorithm, parameters, feedback=feedback) | {"seconds": time.monotonic() - cancelled[0]}


def run_with_command(command, path, algorithm, parameters):
    """With the provider's setting at `command`, and the PATH at `path`."""
    earlier = dict(os.environ)
    ProcessingConfig.setSettingValue("GEOSEG_COMMAND", command)
    os.environ.update(PATH=path, HOME=path)
    try:
        return run_and_cancel(algorithm, parameters) if parameters else run(algorithm, parameters)
    finally:
        ProcessingConfig.setSettingValue("GEOSEG_COMMAND", "")
        os.environ.update(earlier)


def run_model(steps):
    """Each step is an algorithm with its parameters, where a list stands for an earlier step's output."""
    model, source = (
        core.QgsProcessingModelAlgorithm("chain", "tests"),
        core.QgsProcessingModelChildParameterSource,
    )
    for algorithm, parameters in steps:
        child = core.QgsProcessingModelChildAlgorithm(f"geoseg:{algorithm}")
        child.setChildId(algorithm)
        for name, value in parameters.items():
            given = (
                source.fromChildOutput(*value) if isinstance(value, list) else source.fromStaticValue(value)
            )
            child.addParameterSources(name, [given])
        model.addChildAlgorithm(child)
    answer = run(model, {})
    return answer.get("error") or answer["outputs"]["CHILD_RESULTS"]


def describe():
    provider = APPLICATION.processingRegistry().providerById("geoseg")
    return {
        algorithm.name(): {
            "texts": [algorithm.displayName(), algorithm.shortHelpString()],
            "has_icon": not algorithm.icon().pixmap(16).isNull(),
            "defaults": {entry.name(): entry.defaultValue() for entry in algorithm.parameterDefinitions()},
            "options": [control.described["name"] for control in algorithm._controls],
        }
        for algorithm in provider.algorithms()
    }


for line in sys.stdin:
    folder, function, arguments = json.loads(line)
    os.chdir(folder)
    try:
        answer = {"result": globals()[function](*arguments)}
    except Exception:
        answer = {"crash": traceback.format_exc()}
    print(json.dumps(answer, default=str), file=ANSWERS, flush=True)
os._exit(0)  # QGIS can crash while Python shuts down
