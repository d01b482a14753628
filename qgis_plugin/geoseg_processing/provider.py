"""The provider `geoseg`."""

from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .algorithms.adapt import Adapt
from .algorithms.doctor import Doctor
from .algorithms.evaluate import Evaluate
from .algorithms.layout import Layout
from .algorithms.predict import Predict
from .algorithms.report import Regrade, Report
from .algorithms.train import Train
from .algorithms.vectorize import Vectorize
from .locating import SETTING, SETTING_LABEL


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "geoseg"

    def name(self) -> str:
        return "geoseg"

    def icon(self) -> QIcon:
        return QIcon(self.svgIconPath())

    def svgIconPath(self) -> str:
        return str(Path(__file__).with_name("icon.svg"))

    def load(self) -> bool:
        setting = Setting(self.name(), SETTING, SETTING_LABEL, "", valuetype=Setting.FILE)
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        ProcessingConfig.addSetting(setting)
        setting.read()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in Predict, Report, Regrade, Layout, Vectorize, Evaluate, Train, Adapt, Doctor:
            self.addAlgorithm(algorithm())
