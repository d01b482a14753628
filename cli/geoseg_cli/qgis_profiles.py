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

FLATPAK_HOME = Path(".var/app/org.qgis.qgis")


def find_profiles(wanted: str | None) -> list[Path]:
    """`wanted` is a profile's name or folder. Without it, the one that each QGIS here starts with."""
    if wanted and Path(wanted).name != wanted:
        return [Path(wanted).expanduser().absolute()]
    roots = _profile_roots()
    used = [root for root in roots if root.is_dir()]
    if not wanted or not used:
        return [root / (wanted or _default_name(root)) for root in roots]
    if profiles := [root / wanted for root in roots if _has_profile(root, wanted)]:
        return profiles
    names = sorted({path.name for root in used for path in root.iterdir() if path.is_dir()})
    raise InputError(f"--profile {wanted}: QGIS has no such profile. It has: {', '.join(names) or 'none'}")


def _profile_roots() -> list[Path]:
    """With those of a QGIS that is yet to start, since QGIS 4 takes over no plugins from QGIS 3."""
    if custom := os.environ.get("QGIS_CUSTOM_CONFIG_PATH"):
        return [Path(custom, "profiles")]
    homes, flatpak = [user_data_path(roaming=True)], Path.home() / FLATPAK_HOME
    if flatpak.is_dir():
        homes.append(flatpak / "data")
    roots = []
    for home in homes:
        third, fourth = home / "QGIS/QGIS3/profiles", home / "QGIS/QGIS4/profiles"
        # QGIS 4 comes first, so that settings which are new in QGIS 3's profile are not taken for the user's.
        roots += [fourth, third] if third.is_dir() or not fourth.is_dir() else [fourth]
    return roots


def _inherited(root: Path) -> Path:
    """QGIS 3's profiles for a QGIS 4 that has none yet, else the root itself."""
    if root.parent.name == "QGIS4" and not root.is_dir():
        return root.parent.with_name("QGIS3") / root.name
    return root


def _has_profile(root: Path, name: str) -> bool:
    return (_inherited(root) / name).is_dir()


def install_plugin(profile: Path, name: str, files: Mapping[str, bytes]) -> Path:
    """Replace the plugin's folder whole, and enable it."""
    _take_over_names(profile.parent)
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
    for settings in _settings_files(profile):
        _enable(settings.resolve(), name)
    return folder


def _take_over_names(root: Path) -> None:
    """As QGIS 4 does when it makes its folder. It fills each profile when that is first opened."""
    earlier = _inherited(root)
    if earlier == root or not earlier.is_dir():
        return
    root.mkdir(parents=True)
    for path in earlier.iterdir():
        if path.is_dir():
            (root / path.name).mkdir()
        elif path.name == "profiles.ini":
            shutil.copy(path, root)


def _settings_files(profile: Path) -> list[Path]:
    organisation = "qgis.org" if sys.platform == "darwin" else "QGIS"
    if existing := sorted((profile / organisation).glob("QGIS[34].ini")):
        return existing
    if "QGIS4" not in profile.parts:
        return [profile / organisation / "QGIS3.ini"]
    # On its first start, QGIS 4 copies the settings of the profile's namesake.
    earlier = (
        profile.parent.parent.with_name("QGIS3") / "profiles" / profile.name / organisation / "QGIS3.ini"
    )
    return [earlier if earlier.is_file() else profile / organisation / "QGIS4.ini"]


def _default_name(root: Path) -> str:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(_inherited(root) / "profiles.ini", encoding="utf-8")
    # Since 3.32, QGIS opens the last profile used unless its policy says otherwise.
    opens_last = settings.get("core", "selectionPolicy", fallback="0") == "0"
    keys = ["lastProfile", "defaultProfile"] if opens_last else ["defaultProfile"]
    names = (settings.get("core", key, fallback="") for key in keys)
    return next((name for name in names if name and _has_profile(root, name)), "default")


def _enable(settings: Path, plugin: str) -> None:
    """Edited as bytes, since a parser would rewrite Qt's own notation in the other lines."""
    text = settings.read_bytes() if settings.exists() else b""
    newline, key = b"\r\n" if b"\r\n" in text else b"\n", plugin.encode()
    if section := re.search(rb"(?m)^\[PythonPlugins\]\r?(?:\n|\Z)((?:[^\[\n][^\n]*\n?|\n)*)", text):
        others = re.sub(rb"(?m)^" + key + rb"=.*\n?", b"", section[1])
        before, after = text[: section.start()], others + text[section.end() :]
    else:
        before, after = text + newline if text else b"", b""
    settings.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=settings.parent) as scratch:
        draft = Path(scratch, settings.name)
        draft.write_bytes(before + newline.join([b"[PythonPlugins]", key + b"=true", after]))
        if settings.exists():
            shutil.copymode(settings, draft)  # it may hold passwords
        draft.replace(settings)
