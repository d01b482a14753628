"""Finding QGIS's user profiles, and putting a plugin into one."""

import configparser
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_data_path

from geoseg.errors import InputError

_VERSIONS = ("QGIS3", "QGIS4")


def find_profiles(wanted: str | None) -> list[Path]:
    """`wanted` is a profile's name or folder. Without it, the one that each QGIS here starts with."""
    if wanted and Path(wanted).name != wanted:
        return [Path(wanted).expanduser().absolute()]
    homes = user_data_path(roaming=True), Path.home() / ".var/app/org.qgis.qgis/data"
    roots = [home / "QGIS" / version / "profiles" for home in homes for version in _VERSIONS]
    if custom := os.environ.get("QGIS_CUSTOM_CONFIG_PATH"):
        roots = [Path(custom, "profiles")]
    # A QGIS that has never run takes the folder over, and QGIS 4 copies QGIS 3's.
    used = [root for root in roots if root.is_dir()]
    if not wanted or not used:
        return [root / (wanted or _default_name(root)) for root in used or roots[:1]]
    if profiles := [root / wanted for root in used if (root / wanted).is_dir()]:
        return profiles
    names = sorted({path.name for root in used for path in root.iterdir() if path.is_dir()})
    raise InputError(f"--profile {wanted}: QGIS has no such profile. It has: {', '.join(names) or 'none'}")


def install_plugin(profile: Path, name: str, files: Mapping[str, bytes]) -> Path:
    """Replace the plugin's folder whole, and enable it."""
    folder = profile / "python/plugins" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        for path, content in files.items():
            draft = Path(scratch, name, path)
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
        if folder.exists() or folder.is_symlink():
            folder.replace(Path(scratch, "earlier"))
        Path(scratch, name).replace(folder)
    organisation = profile / ("qgis.org" if sys.platform == "darwin" else "QGIS")
    version = "QGIS4" if "QGIS4" in profile.parts else "QGIS3"
    for settings in sorted(organisation.glob("QGIS[34].ini")) or [organisation / f"{version}.ini"]:
        _enable(settings.resolve(), name)
    return folder


def _default_name(root: Path) -> str:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(root / "profiles.ini", encoding="utf-8")
    # Since 3.32, QGIS opens the last profile used unless its policy says otherwise.
    keys = ["lastProfile"] * (settings.get("core", "selectionPolicy", fallback="0") == "0") + [
        "defaultProfile"
    ]
    names = (settings.get("core", key, fallback="") for key in keys)
    return next((name for name in names if name and (root / name).is_dir()), "default")


def _enable(settings: Path, plugin: str) -> None:
    """Edited as bytes, since a parser would rewrite Qt's own notation in the other lines."""
    text = settings.read_bytes() if settings.exists() else b""
    newline, key = b"\r\n" if b"\r\n" in text else b"\n", plugin.encode()
    if section := re.search(rb"(?m)^\[PythonPlugins\]\r?(?:\n|\Z)((?:[^\[\n][^\n]*\n?|\n)*)", text):
        others = re.sub(rb"(?m)^" + key + rb"=.*\n?", b"", section[1])
        before, after = text[: section.start()], others + text[section.end() :]
    else:
        before, after = text + newline * bool(text), b""
    settings.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=settings.parent) as scratch:
        draft = Path(scratch, settings.name)
        draft.write_bytes(before + newline.join([b"[PythonPlugins]", key + b"=true", after]))
        if settings.exists():
            shutil.copymode(settings, draft)  # it may hold passwords
        draft.replace(settings)
