"""Progress on stderr: a bar for people, or lines of JSON for programs."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from geoseg.workflows.progress import Progress, ProgressCallback

_INTERVAL_S = 0.1


@contextmanager
def bar() -> Iterator[ProgressCallback]:
    bars: list[Any] = []

    def show(progress: Progress) -> None:
        from tqdm import tqdm

        if bars and (bars[0].total != progress.total or bars[0].n > progress.done):
            bars.pop().close()
        task = click.format_filename(progress.task[-60:])
        if not bars:
            layout = "{percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left  {desc}"
            # In a log file, each redraw stays.
            pace = {"mininterval": _INTERVAL_S if sys.stderr.isatty() else 10, "miniters": 0}
            bars.append(
                tqdm(desc=task, total=progress.total, initial=progress.done, bar_format=layout, **pace)
            )
        bars[0].set_description_str(task, refresh=False)
        bars[0].update(progress.done - bars[0].n)

    try:
        yield show
    finally:
        for shown in bars:
            shown.close()


@contextmanager
def json_lines() -> Iterator[ProgressCallback]:
    last_task, last_time = "", 0.0

    def show(progress: Progress) -> None:
        nonlocal last_task, last_time
        is_news = progress.task != last_task or progress.done == progress.total
        if is_news or time.monotonic() - last_time >= _INTERVAL_S:
            last_task, last_time = progress.task, time.monotonic()
            click.echo(json.dumps(vars(progress)), err=True)

    yield show


class JsonNotes(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps({"warning" if record.levelno >= logging.WARNING else "note": record.getMessage()})
