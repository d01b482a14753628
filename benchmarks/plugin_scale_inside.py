"""The half of plugin_scale that runs in QGIS's Python. It prints wall and CPU seconds for each step."""

import os
import sys
import time
from pathlib import Path

from qgis import core, utils
from qgis.PyQt.QtCore import QEventLoop, QSize, Qt
from qgis.PyQt.QtTest import QTest

FOLDER, SERVER = Path(sys.argv[1]), sys.argv[2]
APPLICATION = core.QgsApplication([], True, str(FOLDER / "profile"))
APPLICATION.initQgis()
sys.path.insert(0, str(FOLDER / "profile/python/plugins"))

import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402

from geoseg_processing import records, web  # noqa: E402
from geoseg_processing.review.panel import Panel  # noqa: E402

Processing.initialize()
assert utils.loadPlugin("geoseg_processing") and utils.startProcessingPlugin("geoseg_processing")
RECORD = records.Record(FOLDER / "city_damage.gpkg")


def timed(action, *arguments):
    started, cpu_started = time.perf_counter(), time.process_time()
    action(*arguments)
    return time.perf_counter() - started, time.process_time() - cpu_started


def wait_for_command(panel):
    while panel.background.is_busy:
        QTest.qWait(20)


def answer_and_see_next(panel):
    undrawn, loop = {panel.views.before.canvas, panel.views.after.canvas}, QEventLoop()
    for canvas in undrawn:
        canvas.mapCanvasRefreshed.connect(lambda canvas=canvas: undrawn.discard(canvas))
    QTest.keyClick(panel, Qt.Key.Key_1)
    while undrawn:
        loop.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def review():
    """A key every half second, while the estimate is being made, with imagery in both views.

    Returns the seconds that 95% of the answers stay under.
    """
    imagery = core.QgsProject.instance().addMapLayer(core.QgsRasterLayer(str(FOLDER / "imagery.tif")))
    panel = Panel(RECORD)
    panel.resize(720, 760)
    panel.show()
    show("opening the panel", timed(wait_for_command, panel))
    for view in panel.views.before, panel.views.after:
        view.chooser.setLayer(imagery)
    answers = []
    for _ in range(60):
        QTest.qWait(500)
        answers.append(timed(answer_and_see_next, panel))
    panel.finish()
    answers.sort()
    show("next building, median", answers[30])
    show("next building, 95th percentile", answers[56])
    return answers[56][0]


def draw_all():
    layer, settings = RECORD.open("buildings"), core.QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setOutputSize(QSize(1200, 800))
    settings.setExtent(layer.extent())
    context = core.QgsExpressionContext()
    context.appendScope(core.QgsExpressionContextUtils.mapSettingsScope(settings))
    settings.setExpressionContext(context)
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()


def lay_out():
    given = {"INPUT": str(RECORD.path), "OUTPUT": str(FOLDER / "atlas.pdf"), "OVERWRITE": True, "LOAD": False}
    processing.run("geoseg:layout", given)


def fetch(side_m):
    layer = core.QgsRasterLayer(f"type=xyz&zmax=19&url={SERVER}/{side_m}/{{z}}/{{x}}/{{y}}", "tiles", "wms")
    plan = web.Fetch.plan(layer, core.QgsRectangle(0, 0, side_m, side_m), 0.47, core.QgsProcessingContext())
    plan.write(plan.path_in(FOLDER), core.QgsProcessingFeedback())


def show(name, figures):
    print(f"{name}: {figures[0]:.3f} s, {figures[1]:.3f} s of QGIS's CPU time", flush=True)


SLOW_ANSWER = review()
show("drawing every building", timed(draw_all))
show("fetching 1 km²", timed(fetch, 1000))
show("fetching 10 km²", timed(fetch, 3162))
show("layout and atlas", timed(lay_out))
os._exit(0 if SLOW_ANSWER < 0.2 else 1)  # QGIS can crash while Python shuts down
