"""The logins of remote rasters. They reach the command in a private file, never on its command line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from qgis.core import QgsApplication, QgsProcessingException
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtNetwork import QNetworkRequest

_AUTHCFG = re.compile(r" authcfg='?(\w+)'?")
_CREDENTIAL = "credential:"


class Credentials:
    """GDAL's options per location, so that no server is sent another's login."""

    def __init__(self) -> None:
        self._options: dict[str, dict[str, str]] = {}

    def take_from(self, layer: Any) -> str:
        """Keep the layer's login, and return its location without it."""
        location, *extras = _AUTHCFG.sub("", layer.source()).split("|")
        pairs = [extra.removeprefix(_CREDENTIAL) for extra in extras if extra.startswith(_CREDENTIAL)]
        options = dict(pair.split("=", 1) for pair in pairs)
        if authcfg := _AUTHCFG.search(layer.source()):
            options["GDAL_HTTP_HEADERS"] = _headers(authcfg[1], location, layer.name())
        if options:
            prefix = location.partition("?")[0]
            self._options[f"/vsicurl/{prefix}" if prefix.startswith("http") else prefix] = options
        return str(location)

    @contextmanager
    def environment(self) -> Iterator[dict[str, str]]:
        """The variables that lead GDAL to the logins, for as long as the file exists."""
        if not self._options:
            yield {}
            return
        lines = ["[credentials]"]
        for number, (prefix, options) in enumerate(self._options.items()):
            lines += [f"[.layer{number}]", f"path={prefix}"]
            lines += [f"{name}={value}" for name, value in options.items()]
        # GDAL reads one such file, so the user's own goes into it.
        own = Path(os.environ.get("GDAL_CONFIG_FILE") or Path.home() / ".gdal/gdalrc")
        earlier = own.read_bytes() if own.is_file() else b""
        with TemporaryDirectory() as private:
            path = Path(private, "gdalrc")
            path.write_bytes(earlier + "\n".join(["", *lines, ""]).encode())
            yield {"GDAL_CONFIG_FILE": str(path)}


def _headers(authcfg: str, location: str, name: str) -> str:
    """What QGIS would send to log in, in GDAL's notation."""
    request = QNetworkRequest(QUrl(location.rpartition("/vsicurl/")[2]))
    found, request = QgsApplication.authManager().updateNetworkRequest(request, authcfg)
    if not found or not request.rawHeaderList():
        raise QgsProcessingException(
            f"The login of '{name}' cannot be passed on. Unlock QGIS's passwords, and use a configuration "
            "that sends a header, such as Basic, API Header or OAuth2."
        )
    headers = [bytes(key + b": " + request.rawHeader(key)).decode() for key in request.rawHeaderList()]
    return ",".join('"' + re.sub(r'(["\\])', r"\\\1", header) + '"' for header in headers)
