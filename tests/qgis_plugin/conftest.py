"""A real QGIS, with the built zip in a fresh profile."""

import json
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from scripts.qgis_setup import find_qgis, qgis_environment
from tests.helpers import ROOT


class Qgis:
    def __init__(self, prefix, home):
        self.prefix, self.home = prefix, home
        self.environment = qgis_environment(prefix, home)

    def start(self):
        command = [self.prefix / "bin/python3", Path(__file__).with_name("inside.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.python = subprocess.Popen(command, env=self.environment, text=True, **pipes)

    def kill_and_restart(self):
        with self.python:
            self.python.kill()
        self.start()

    def __call__(self, function, *arguments):
        """Call a function of inside.py in QGIS's Python, in the current folder."""
        print(
            json.dumps([str(Path.cwd()), function, arguments], default=str),
            file=self.python.stdin,
            flush=True,
        )
        answer = json.loads(self.python.stdout.readline())
        assert "crash" not in answer, answer["crash"]
        return answer["result"]

    def tool(self, *arguments, **variables):
        # Debian wraps the program in a script that passes it an option that it does not know.
        command = [max(self.prefix.glob("bin/qgis_process*")), *map(str, arguments)]
        return subprocess.run(command, env=self.environment | variables, capture_output=True, text=True)

    def process(self, algorithm, parameters):
        done = self.tool(
            "--json", "run", algorithm, *(f"--{name}={value}" for name, value in parameters.items())
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["results"]


@pytest.fixture(scope="session")
def plugin_zip(tmp_path_factory):
    path = tmp_path_factory.mktemp("zip") / "plugin.zip"
    subprocess.check_call([sys.executable, ROOT / "scripts/build_plugin.py", path])
    return path


@pytest.fixture(scope="session")
def qgis_session(plugin_zip, tmp_path_factory):
    prefix = find_qgis() if sys.platform == "linux" else None
    if prefix is None:
        (pytest.fail if os.environ.get("GEOSEG_REQUIRE_QGIS") else pytest.skip)("needs QGIS on Linux")
    session = Qgis(prefix, tmp_path_factory.mktemp("qgis"))
    with ZipFile(plugin_zip) as archive:
        archive.extractall(session.home / "profiles/default/python/plugins")
    assert session.tool("plugins", "enable", "geoseg_processing").returncode == 0
    session.start()
    yield session
    session.python.communicate()


@pytest.fixture
def qgis(qgis_session):
    qgis_session("clear")
    return qgis_session
