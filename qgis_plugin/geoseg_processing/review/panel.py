"""The panel itself. Every figure in it comes from the command."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingException, QgsProject
from qgis.PyQt.QtCore import QEvent, Qt
from qgis.PyQt.QtGui import QColor, QIcon, QPixmap
from qgis.PyQt.QtWidgets import QGridLayout, QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget

from ..records import NOT_A_BUILDING, NOT_ASSESSED, Record, regrade_outcome, with_interval
from .background import Background
from .queue import NotSaved, Queue
from .views import Views

_Key = Qt.Key
_GRADE_KEYS = [getattr(_Key, f"Key_{number}") for number in range(1, 10)]
_WORDS = {NOT_A_BUILDING: "not a building", NOT_ASSESSED: "cannot tell"}
_COMMAND_KEYS = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier


class Panel(QWidget):
    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record = record
        self.queue: Queue | None = None
        self._buttons: dict[int, QPushButton] = {}
        self._estimate_is_stale = False
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.position, self.estimate, self.message = _label(), _label(), _label()
        self.message.setOpenExternalLinks(True)
        self._form = QWidget()
        column = QVBoxLayout(self)
        column.addWidget(self._form, 1)
        column.addWidget(self.message)
        self.background = Background()
        self.background.failed.connect(self._fail)
        self.background.feedback.progressChanged.connect(self._show_progress)
        self._say(f"Opening {record.path.name}…")
        if record.has_field("buildings", "review_order"):
            self._read_info(self._build)
        else:  # `report` gives a result of an earlier geoseg its review order.
            self._rewrite("report", lambda _: self._read_info(self._build))

    def finish(self) -> None:
        """Let go of the file, and show the answers in the project's layers."""
        self.background.stop()
        self.queue = None
        self.record.refresh(QgsProject.instance())

    def event(self, event: Any) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride and self._button_for(event):
            event.accept()  # or one of QGIS's own shortcuts would take the key
            return True
        if event.type() in (QEvent.Type.FocusIn, QEvent.Type.FocusOut):
            self._show_position()
        return bool(super().event(event))

    def keyPressEvent(self, event: Any) -> None:
        button = self._button_for(event)
        if button is None:
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():  # a held key would grade buildings that nobody has seen
            button.click()

    def _button_for(self, event: Any) -> Any:
        return None if event.modifiers() & _COMMAND_KEYS else self._buttons.get(event.key())

    def _build(self, info: dict[str, Any]) -> None:
        self.queue = Queue(self.record)
        self.views = Views(self.queue.layer, info)
        for view in self.views.before, self.views.after:
            view.chooser.activated.connect(lambda _: self.setFocus())
        column = QVBoxLayout(self._form)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.position)
        column.addWidget(self.views, 1)
        column.addLayout(self._grade_buttons(info["grades"]))
        column.addLayout(self._other_buttons())
        column.addLayout(self._totals())
        self._say("")
        self._show_building()
        self._show_estimate(info)

    def _grade_buttons(self, grades: list[dict[str, Any]]) -> Any:
        grid = QGridLayout()
        grid.setColumnStretch(1, 1)
        for row, grade in enumerate(grades):
            keys = _GRADE_KEYS[row : row + 1]
            name = grade["name"].replace("&", "&&")
            button = self._button(
                f"{row + 1}   {name}" if keys else name, partial(self._answer, grade["name"]), *keys
            )
            swatch = QPixmap(12, 12)
            swatch.fill(QColor(grade["colour"]))
            button.setIcon(QIcon(swatch))
            button.setStyleSheet("text-align: left; padding: 4px 8px")
            grid.addWidget(button, row, 0)
            grid.addWidget(_label(html.escape(grade["meaning"] or "")), row, 1)
        return grid

    def _other_buttons(self) -> Any:
        not_a_building = partial(self._answer, NOT_A_BUILDING)
        cannot_tell = partial(self._answer, NOT_ASSESSED)
        row = QHBoxLayout()
        row.addWidget(self._button("0   Not a building", not_a_building, _Key.Key_0))
        row.addWidget(self._button("?   Cannot tell", cannot_tell, _Key.Key_Question, _Key.Key_Slash))
        row.addWidget(self._button("←   Back", self._back, _Key.Key_Left, _Key.Key_Backspace))
        row.addWidget(self._button("→   Skip", self._skip, _Key.Key_Right, _Key.Key_Space))
        return row

    def _totals(self) -> Any:
        self.regrade_button = self._button("Regrade", lambda: self._rewrite("regrade", self._announce))
        self.regrade_button.setToolTip("Learn from the reviews, regrade the other buildings, and report")
        self.report_button = self._button("Report", lambda: self._rewrite("report", self._announce))
        self.report_button.setToolTip("Count again, and rewrite the report and the exports")
        grid = QGridLayout()
        grid.setColumnStretch(0, 1)
        grid.addWidget(self.estimate, 0, 0, 2, 1)
        grid.addWidget(self.regrade_button, 0, 1)
        grid.addWidget(self.report_button, 1, 1)
        return grid

    def _button(self, text: str, action: Callable[[], None], *keys: int) -> Any:
        button = QPushButton(text)
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        button.clicked.connect(lambda: action())
        self._buttons.update(dict.fromkeys(keys, button))
        return button

    def _answer(self, damage: str) -> None:
        if self.queue is None or self.queue.current is None:
            return
        building = self.queue.current
        try:
            self.queue.answer(damage)
        except NotSaved as error:
            self._fail(f"The answer was not saved. {error}")
            return
        self._say(f"Saved building {building.order:,}. {_comparison(damage, building.model_damage)}")
        self._show_building()
        self._update_estimate()

    def _back(self) -> None:
        if self.queue:
            self.queue.back()
            shown = self.queue.current
            self._say(_comparison(shown.answer, shown.model_damage) if shown and shown.answer else "")
            self._show_building()

    def _skip(self) -> None:
        if self.queue:
            self.queue.forward()
            self._say("")
            self._show_building()

    def _show_building(self) -> None:
        if self.queue and self.queue.current:
            self.views.show_building(self.queue.current)
        self._show_position()

    def _show_position(self) -> None:
        if self.queue is None:
            return
        if self.queue.current:
            hint = "" if self.hasFocus() else " Click here to use the keys."
            self.position.setText(
                f"<b>Building {self.queue.current.order:,} of {self.queue.length:,}.</b>{hint}"
            )
        else:
            done = "Every building is reviewed." if self.queue.length else "There is no building to review."
            self.position.setText(f"<b>{done}</b>")

    def _read_info(self, then: Callable[[dict[str, Any]], None]) -> None:
        self.background.run(["info", str(self.record.path)], then)

    def _update_estimate(self) -> None:
        """Answers that come while one estimate is made share the next."""
        self._estimate_is_stale = self.background.is_busy
        if not self._estimate_is_stale:
            self._read_info(self._show_estimate)

    def _show_estimate(self, info: dict[str, Any]) -> None:
        self.estimate.setText(_estimate_text(info))
        if self._estimate_is_stale:
            self._update_estimate()

    def _rewrite(self, command: str, then: Callable[[dict[str, Any]], None]) -> None:
        """Run a command that writes to the record. Answers wait, as the file has one writer at a time."""

        def finished(result: dict[str, Any]) -> None:
            self._form.setEnabled(True)
            self.record.refresh(QgsProject.instance())
            then(result)

        try:
            self.record.check_saved(QgsProject.instance())
        except QgsProcessingException as error:
            self._fail(str(error))
            return
        self._form.setEnabled(False)
        self._say(f"Running geoseg {command}…")
        self.background.run([command, str(self.record.path)], finished)

    def _announce(self, result: dict[str, Any]) -> None:
        outcome = regrade_outcome(result) if "regrading" in result else ""
        link = f'<a href="{Path(result["report"]).as_uri()}">Open the report</a>'
        self.message.setText(f"{outcome} The counts and the layers are up to date. {link}")
        self._update_estimate()

    def _show_progress(self, percent: float) -> None:
        self._say(f"Looking at the buildings: {percent:.0f}%. Closing the panel cancels this.")

    def _say(self, text: str) -> None:
        self.message.setText(html.escape(text))

    def _fail(self, text: str) -> None:
        self._form.setEnabled(True)
        self.message.setText(f'<b style="color: #d7301f">{html.escape(text)}</b>')


def _label(text: str = "") -> Any:
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.RichText)
    label.setWordWrap(True)
    return label


def _comparison(answer: str, model_damage: str) -> str:
    return f"You: {_WORDS.get(answer, answer)}. The model: {_WORDS.get(model_damage, model_damage)}."


def _estimate_text(info: dict[str, Any]) -> str:
    reviewed, estimates = f"{info['reviewed']:,} reviewed.", info["estimates"]
    if not estimates:
        wanted = info["sample"]["needed"] - info["sample"]["size"]
        return f"{reviewed} The first estimate comes after {wanted:,} more." if wanted > 0 else reviewed
    damaged = estimates.get("damaged")
    headline = f"<b>Estimated damaged: {with_interval(damaged)}</b>" if damaged else "<b>Estimated totals</b>"
    by_grade = [
        f"{html.escape(name)} {with_interval(estimate)}".replace(" ", "&nbsp;")
        for name, estimate in estimates.items()
        if name != "damaged"
    ]
    lines = [f"{reviewed} {headline}, with 95% confidence", ", ".join(by_grade)]
    if more := info["sample"]["more_to_halve"]:
        lines.append(f"About {more:,} more reviews would halve the interval.")
    if skipped := info["sample"]["skipped"]:
        lines.append(f"{skipped:,} skipped, which widens it. They come first when you reopen the panel.")
    return "<br>".join(lines)
