"""Running the command in a process of its own."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import subprocess  # nosec B404
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO, Any

from qgis.core import QgsProcessingException, QgsProcessingFeedback

from . import FLATPAK_ADVICE
from .locating import find_command, in_flatpak

# These would point geoseg's Python, GDAL and PROJ at QGIS's copies.
_OF_QGIS = re.compile(
    r"(PYTHON|QGIS_|QT_|PROJ_|DYLD_).*|GDAL_DATA|GDAL_DRIVER_PATH|GEOTIFF_CSV|VIRTUAL_ENV|MPLBACKEND"
)
_POLL_S, _GRACE_S = 0.05, 1.0


class Cancelled(Exception):
    pass


def run(
    arguments: Sequence[str], feedback: QgsProcessingFeedback, variables: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The JSON result of geoseg with these arguments, and with `variables` added to its environment."""
    if feedback.isCanceled():
        raise Cancelled
    added = {"GEOSEG_PROGRESS": "json", **(variables or {})}
    command = find_command(added)
    environment = {name: value for name, value in os.environ.items() if not _OF_QGIS.fullmatch(name.upper())}
    try:
        process = subprocess.Popen(  # nosec B603
            [*command, *arguments, "--json"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**environment, **added},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise QgsProcessingException(f"{command[0]} does not start: {error}") from error
    with process, ThreadPoolExecutor(2) as pool:
        printed, causes = pool.submit(_result, process.stdout), pool.submit(_relay, process.stderr, feedback)
        readers: list[Future[Any]] = [printed, causes]
        try:
            while wait(readers, _POLL_S).not_done:
                if feedback.isCanceled():
                    raise Cancelled
        finally:
            if not causes.done():
                _stop(process)
    result = printed.result()
    if process.returncode and causes.result():
        raise QgsProcessingException(" ".join(causes.result()[-1].split()))
    if result is None and in_flatpak() and process.returncode == 1:  # flatpak-spawn was refused
        raise QgsProcessingException(FLATPAK_ADVICE)
    if result is None:
        advice = " The computer may have run out of memory." if process.returncode < 0 else ""
        raise QgsProcessingException(f"geoseg ended with status {process.returncode} and no result.{advice}")
    return result


def pasteable(arguments: Sequence[str]) -> str:
    """The command as one would type it, without any URL's credentials."""
    words = [
        "geoseg",
        *(
            re.sub(r"\?.*|(?<=://)[^/@]*@", "", word) if "://" in word or word.startswith("/vsi") else word
            for word in arguments
        ),
    ]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _result(stream: IO[bytes] | None) -> dict[str, Any] | None:
    lines = list(stream or ())
    return _as_object(lines[-1]) if lines else None


def _as_object(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        return dict(json.loads(line)) if line.startswith(b"{") else None
    return None


def _relay(stream: IO[bytes] | None, feedback: QgsProcessingFeedback) -> list[str]:
    """Pass progress and notes on. Returns what may explain a failure, the likeliest last."""
    errors, others, task = [], [], ""
    for line in stream or ():
        message = _as_object(line)
        if message is None:
            others += [line.decode(errors="replace")] if line.strip() else []
            feedback.pushConsoleInfo(line.decode(errors="replace").rstrip())
        elif "total" in message:
            feedback.setProgress(100 * message["done"] / max(1, message["total"]))
            if message["task"] != task:
                task = message["task"]
                feedback.setProgressText(task)
        elif "error" in message:
            errors.append(message["error"])
        elif "warning" in message:
            feedback.pushWarning(message["warning"])
        else:
            feedback.pushInfo(message.get("note", ""))
    return errors or [line for line in others if "Error" in line]


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End the process and its children, leaving it a moment to tidy up where the system allows."""
    if sys.platform == "win32":
        program = os.path.expandvars(r"%SystemRoot%\System32\taskkill.exe")
        subprocess.call(
            [program, "/F", "/T", "/PID", str(process.pid)], creationflags=subprocess.CREATE_NO_WINDOW
        )  # nosec B603
    else:
        for how in signal.SIGTERM, signal.SIGKILL:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, how)
                process.wait(_GRACE_S)
