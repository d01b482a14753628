"""The tests' half that runs in QGIS's Python. It answers a call on each line of stdin."""

import json
import os
import sys
import threading
import time
import traceback
from unittest import mock

from qgis import core, gui, utils
from qgis.PyQt.QtCore import QEvent, QSize, Qt
from qgis.PyQt.QtGui import QColor, QKeyEvent
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QAction, QComboBox, QLabel, QMainWindow

ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
PROFILE = os.environ["QGIS_CUSTOM_CONFIG_PATH"] + "/profiles/default"
APPLICATION = core.QgsApplication([], True, PROFILE)
APPLICATION.initQgis()
PROJECT = core.QgsProject.instance()

import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402
from processing.core.ProcessingConfig import ProcessingConfig  # noqa: E402


class Interface:
    """The part of the desktop's window that the plugin uses."""

    def __init__(self):
        self.window, self.active = QMainWindow(), None
        self.toolbar = self.window.addToolBar("Plugins")
        self.addToolBarIcon, self.addDockWidget = self.toolbar.addAction, self.window.addDockWidget
        self.removeToolBarIcon, self.removeDockWidget = (
            self.toolbar.removeAction,
            self.window.removeDockWidget,
        )

    def mainWindow(self):
        return self.window

    def activeLayer(self):
        return self.active

    def addPluginToMenu(self, _name, _action):
        pass

    removePluginMenu = addPluginToMenu


Processing.initialize()
gui.QgsGui.editorWidgetRegistry().initEditors()
utils.iface = INTERFACE = Interface()
sys.path.insert(0, PROFILE + "/python/plugins")
assert utils.loadPlugin("geoseg_processing") and utils.startPlugin("geoseg_processing")


class Feedback(core.QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.commands, self.steps, self.notes = [], [], []
        self.pushInfo = self.pushWarning = self.pushConsoleInfo = self.setProgressText = self.notes.append

    def pushCommandInfo(self, text):
        self.commands.append(text)


def _feedback(on_progress=lambda: None):
    feedback = Feedback()
    feedback.progressChanged.connect(
        lambda percent: (feedback.steps.append(percent), percent and on_progress()),
        Qt.ConnectionType.DirectConnection,
    )
    return feedback


def run(algorithm, parameters, load=False, feedback=None):
    feedback = feedback or _feedback()
    answer = {"commands": feedback.commands, "progress": feedback.steps, "log": feedback.notes}
    try:
        call = processing.runAndLoadResults if load else processing.run
        return answer | {"outputs": call(algorithm, parameters, feedback=feedback)}
    except core.QgsProcessingException as error:
        return answer | {"error": str(error)}


def run_in_background(algorithm, parameters):
    """As a dialog does."""
    feedback, context, finished = _feedback(), core.QgsProcessingContext(), []
    found = APPLICATION.processingRegistry().algorithmById(algorithm)
    task = core.QgsProcessingAlgRunnerTask(found, parameters, context, feedback)
    task.executed.connect(lambda _succeeded, outputs: finished.append(outputs))
    APPLICATION.taskManager().addTask(task)
    while not finished:
        QTest.qWait(20)
    return {"commands": feedback.commands, "log": feedback.notes, "outputs": finished[0]}


def clear():
    INTERFACE.active = None
    PROJECT.clear()
    set_command("")


def run_and_load(algorithm, parameters):
    """The project's groups, from the top, with the legend of each of their layers."""
    answer = run(algorithm, parameters, load=True)
    assert "error" not in answer, answer["error"]
    return {
        group.name(): {node.name(): _legend(node.layer()) for node in group.children()}
        for group in PROJECT.layerTreeRoot().children()
    }


def _legend(layer):
    if isinstance(layer, core.QgsRasterLayer):
        return [entry.label for entry in layer.renderer().classes()]
    return [entry.label() for entry in layer.renderer().legendSymbolItems()]


def colours_at(source, scale):
    """What is drawn at the first building's middle, and on a line through it."""
    layer, settings = core.QgsVectorLayer(source), core.QgsMapSettings()
    side = 200 * scale * 0.0254 / settings.outputDpi()
    centre = next(layer.getFeatures()).geometry().centroid().asPoint()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setOutputSize(QSize(200, 200))
    settings.setExtent(core.QgsRectangle.fromCenterAndSize(centre, side, side))
    context = core.QgsExpressionContext()
    context.appendScope(core.QgsExpressionContextUtils.mapSettingsScope(settings))
    settings.setExpressionContext(context)
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    image = job.renderedImage()
    return {
        "middle": QColor(image.pixel(100, 100)).name(),
        "across": sorted({QColor(image.pixel(x, 100)).name() for x in range(200)}),
    }


def edit(source, edits):
    """Each edit is a feature's id, a field and a value, as in the table. Returns `reviewed` after each."""
    layer, ticks = core.QgsVectorLayer(source), []
    layer.startEditing()
    for feature_id, field, value in edits:
        assert layer.changeAttributeValue(feature_id, layer.fields().indexOf(field), value)
        ticks.append(bool(layer.getFeature(feature_id)["reviewed"]))
    assert layer.commitChanges()
    return ticks


def choose_in_form(source, feature_id, label):
    layer = core.QgsVectorLayer(source)
    layer.startEditing()
    form = gui.QgsAttributeForm(layer, layer.getFeature(feature_id))
    grades = next(box for box in form.findChildren(QComboBox) if box.findText(label) >= 0)
    grades.setCurrentIndex(grades.findText(label))
    assert form.save() and layer.commitChanges()


def _panel():
    return utils.plugins["geoseg_processing"].dock.panel


def _settle(panel):
    while panel.background.is_busy:
        QTest.qWait(20)
    views = panel.views.before, panel.views.after
    QTest.qWait(10)
    while any(view.canvas.isDrawing() for view in views):
        QTest.qWait(5)


def open_panel(source, only=""):
    """Select a layer, which may have a filter, and press the toolbar's button."""
    clear()
    kind = core.QgsRasterLayer if source.endswith(".tif") else core.QgsVectorLayer
    INTERFACE.active = PROJECT.addMapLayer(kind(source, "a result"))
    if only:
        INTERFACE.active.setSubsetString(only)
    INTERFACE.window.show()
    INTERFACE.window.activateWindow()
    INTERFACE.toolbar.actions()[0].trigger()
    return press("")


def press(keys, settle=True):
    """Keys are named as in Qt and parted by spaces. Returns what the panel then shows."""
    panel = _panel()
    for key in keys.split():
        QTest.keyClick(APPLICATION.focusWidget(), getattr(Qt.Key, f"Key_{key}"))
    if not settle:
        return None
    _settle(panel)
    views = [view for view in (panel.views.before, panel.views.after) if view.isVisible()]
    return {
        "text": " ".join(label.text() for label in panel.findChildren(QLabel) if label.isVisible()),
        "outline": panel.views.after.outline.asGeometry().centroid().asWkt(1),
        "middles": [_middle(view.canvas.grab().toImage()) for view in views],
    }


def _middle(image):
    return QColor(image.pixel(image.width() // 2, image.height() // 2)).getRgb()[:3]


def hold(key):
    repeated = QKeyEvent(
        QEvent.Type.KeyPress, getattr(Qt.Key, f"Key_{key}"), Qt.KeyboardModifier.NoModifier, "", True
    )
    APPLICATION.sendEvent(APPLICATION.focusWidget(), repeated)
    return press("")


def bind_shortcut(key):
    action = QAction(INTERFACE.window)
    action.setShortcut(key)
    INTERFACE.window.addAction(action)


def click(button):
    QTest.mouseClick(getattr(_panel(), button), Qt.MouseButton.LeftButton)
    return press("")


def close_panel():
    utils.plugins["geoseg_processing"].dock.close()


def reload_plugin():
    """Returns the toolbar's buttons, with the plugin unloaded and then loaded."""
    assert utils.unloadPlugin("geoseg_processing")
    without = [action.text() for action in INTERFACE.toolbar.actions()]
    assert utils.loadPlugin("geoseg_processing") and utils.startPlugin("geoseg_processing")
    return without, [action.text() for action in INTERFACE.toolbar.actions()]


def column(field):
    """Of the selected layer, as QGIS has it now."""
    return [feature[field] for feature in INTERFACE.active.getFeatures()]


def layouts(project_file=None):
    """The pages and the texts of each layout, in the open project or in a saved one."""
    project = PROJECT
    if project_file:
        project = core.QgsProject()
        assert project.read(project_file)
    assert all(layer.isValid() for layer in project.mapLayers().values())
    found = {}
    for layout in project.layoutManager().layouts():
        atlas, items = layout.atlas(), layout.items()
        pages = []
        if atlas.enabled():
            atlas.beginRender()
            pages = [_texts(layout) for number in range(atlas.count()) if atlas.seekTo(number)]
            atlas.endRender()
        found[layout.name()] = {
            "texts": _texts(layout),
            "atlas": pages,
            "items": sorted({type(item).__name__.removeprefix("QgsLayoutItem") for item in items}),
        }
    return found


def _texts(layout):
    labels = [item.currentText() for item in layout.items() if isinstance(item, core.QgsLayoutItemLabel)]
    return labels + [" | ".join(map(str, row)) for table in layout.multiFrames() for row in table.contents()]


def add_raster(source, name, provider, crs=None):
    layer = core.QgsRasterLayer(source, name, provider)
    assert layer.isValid(), layer.error().summary()
    if crs:
        layer.setCrs(core.QgsCoordinateReferenceSystem(crs))
    return PROJECT.addMapLayer(layer).id()


def store_login(user, password):
    """Returns its authcfg."""
    manager, login = APPLICATION.authManager(), core.QgsAuthMethodConfig("Basic")
    assert manager.masterPasswordIsSet() or manager.setMasterPassword("for the tests", True)
    login.setName(user)
    login.setConfigMap({"username": user, "password": password})
    assert manager.storeAuthenticationConfig(login)[0]
    return login.id()


def run_on_layer(algorithm, parameters, name, source, state):
    """Give the parameter `name` the features of `source`, from a layer in some `state`."""
    clear()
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


def run_and_cancel(algorithm, parameters):
    moving, cancelled = threading.Event(), []
    feedback = _feedback(moving.set)

    def cancel():
        moving.wait()
        cancelled.append(time.monotonic())
        feedback.cancel()

    threading.Thread(target=cancel, daemon=True).start()
    return run(algorithm, parameters, feedback=feedback) | {"seconds": time.monotonic() - cancelled[0]}


def set_command(command):
    ProcessingConfig.setSettingValue("GEOSEG_COMMAND", command)


def run_with_variables(variables, algorithm, parameters):
    with mock.patch.dict(os.environ, variables):
        return run(algorithm, parameters)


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
