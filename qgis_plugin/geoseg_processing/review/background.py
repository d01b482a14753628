"""Running the command while the panel goes on taking keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import QObject, pyqtSignal

from .. import process


class Background(QObject):
    """Runs one command after another, and hands each outcome to the main thread."""

    failed = pyqtSignal(str)
    _finished = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._thread = ThreadPoolExecutor(1)
        self.feedback = QgsProcessingFeedback()
        self._unfinished = 0
        self._finished.connect(self._deliver)

    @property
    def is_busy(self) -> bool:
        return self._unfinished > 0

    def run(self, arguments: Sequence[str], then: Callable[[dict[str, Any]], None]) -> None:
        self._unfinished += 1
        self._thread.submit(self._work, arguments, then)

    def stop(self) -> None:
        self.feedback.cancel()
        self._thread.shutdown(cancel_futures=True)

    def _work(self, arguments: Sequence[str], then: Callable[[Any], None]) -> None:
        try:
            self._finished.emit(partial(then, process.run(arguments, self.feedback)))
        except process.Cancelled:
            pass
        except QgsProcessingException as error:
            self._finished.emit(partial(self.failed.emit, str(error)))

    def _deliver(self, outcome: Callable[[], None]) -> None:
        self._unfinished -= 1
        if not self.feedback.isCanceled():
            outcome()
