import ast
import configparser
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.helpers import run

OTHERS = b"[UI]\r\nstate=@ByteArray(\\0\\xff%)\r\nname=\xe9\r\n\r\n"


@pytest.fixture
def roots(monkeypatch, tmp_path):
    if sys.platform != "linux":
        pytest.skip("moves the profiles with Linux's variables")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("QGIS_CUSTOM_CONFIG_PATH", raising=False)
    return [tmp_path / f"QGIS/QGIS{version}/profiles" for version in (3, 4)]


@pytest.mark.parametrize("earlier", [b"", b"geoseg_processing=false\r\n"])
def test_installing_changes_one_setting(roots, earlier):
    settings = roots[0] / "default/QGIS/QGIS3.ini"
    settings.parent.mkdir(parents=True)
    settings.write_bytes(b"[PythonPlugins]\r\nother=true\r\n" + earlier + b"\r\n" + OTHERS)
    settings.chmod(0o600)
    for _ in range(2):
        assert run("qgis", "install").exit_code == 0
        assert (
            settings.read_bytes()
            == b"[PythonPlugins]\r\ngeoseg_processing=true\r\nother=true\r\n\r\n" + OTHERS
        )
    assert settings.stat().st_mode & 0o777 == 0o600
    (plugin,) = (roots[0] / "default/python/plugins").iterdir()
    assert Path((plugin / "command.txt").read_text()).is_file()


def test_each_qgis_gets_it_in_the_profile_that_it_starts_with(roots):
    for folder in roots[0] / "default", roots[0] / "field work", roots[1] / "default":
        folder.mkdir(parents=True)
    (roots[0] / "profiles.ini").write_text("[core]\ndefaultProfile=default\nlastProfile=field work\n")
    run("qgis", "install")
    assert sorted(Path().absolute().glob("QGIS/*/*/*/QGIS/*.ini")) == [
        roots[0] / "field work/QGIS/QGIS3.ini",
        roots[1] / "default/QGIS/QGIS4.ini",
    ]
    mistyped = run("qgis", "install", "--profile", "fieldwork")
    assert mistyped.exit_code == 2 and "default, field work" in mistyped.stderr


def test_a_qgis_4_that_has_not_started_yet_will_have_it(roots):
    third, fourth = roots
    for name in "default", "field work":
        (third / name / "QGIS").mkdir(parents=True)
        (third / name / "QGIS/QGIS3.ini").write_bytes(OTHERS)
    (third / "profiles.ini").write_text("[core]\nlastProfile=field work\n")
    for _ in range(2):
        run("qgis", "install")
        assert sorted(path.name for path in fourth.iterdir()) == ["default", "field work", "profiles.ini"]
        assert (fourth / "field work/python/plugins/geoseg_processing/command.txt").is_file()
        # It is enabled in the settings that QGIS 4 will copy.
        assert not list(fourth.rglob("QGIS4.ini"))
        assert b"geoseg_processing=true" in (third / "field work/QGIS/QGIS3.ini").read_bytes()


def test_before_any_qgis_has_started_each_gets_it(roots):
    Path(".var/app/org.qgis.qgis").mkdir(parents=True)
    assert "flatpak override" in run("qgis", "install").stdout
    assert len(list(Path().rglob("QGIS[34]/profiles/default/python/plugins/geoseg_processing"))) == 4
    assert len(list(Path().rglob("QGIS4.ini"))) == len(list(Path().rglob("QGIS3.ini"))) == 2


def test_the_zip_keeps_the_plugin_repositorys_rules(plugin_zip):
    with ZipFile(plugin_zip) as archive:
        files = {
            name.removeprefix("geoseg_processing/"): archive.read(name).decode()
            for name in archive.namelist()
        }
    about = configparser.ConfigParser()
    about.read_string(files["metadata.txt"])
    for key in [
        "name",
        "description",
        "version",
        "qgisMinimumVersion",
        "author",
        "email",
        "about",
        "tracker",
        "repository",
    ]:
        assert about["general"][key]
    assert "MIT" in files["LICENSE"]
    nodes = [
        node for name, text in files.items() if name.endswith(".py") for node in ast.walk(ast.parse(text))
    ]
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"qgis", "processing"}
