"""Building the QGIS plugin, with the commands' defaults, choices and help in it."""

import json
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import click

import geoseg
from geoseg import defaults
from geoseg.models.loading import bundled_names
from geoseg.training.recipes import built_in_recipes

PLUGIN = "geoseg_processing"
# Reserved names, until the project has a public address. The plugin repository wants both.
REPOSITORY, EMAIL = "https://example.org/geoseg", "geoseg@example.org"
_PRESETS = {"recipe": built_in_recipes(), "model": bundled_names()}


def plugin_files(commands: click.Group, repository: str = REPOSITORY, email: str = EMAIL) -> dict[str, bytes]:
    """The content of each file, by its path inside the plugin's folder."""
    folder = Path(str(resources.files(PLUGIN)))
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".svg", ".txt"))
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    described = {name: _described(command) for name, command in commands.commands.items()}
    about = (
        files["metadata.txt"].decode().format(version=geoseg.__version__, repository=repository, email=email)
    )
    return files | {
        "metadata.txt": about.encode(),
        "commands.json": json.dumps({"version": geoseg.__version__, **described}).encode(),
        "LICENSE": (metadata.distribution("geoseg").read_text("licenses/LICENSE") or "").encode(),
    }


def _described(command: click.Command) -> dict[str, Any]:
    options = {
        parameter.name: _option(parameter) | {"position": position}
        for position, parameter in enumerate(command.params)
    }
    return {"summary": command.get_short_help_str(200), "options": options}


def _option(parameter: click.Parameter) -> dict[str, Any]:
    facts, is_option = parameter.to_info_dict(), isinstance(parameter, click.Option)
    fallback = defaults.MODEL if parameter.name == "model" else None
    return {
        "name": parameter.name,
        "flag": parameter.opts[0] if is_option else None,
        "off": next(iter(parameter.secondary_opts), None),
        "type": facts["type"]["name"],
        "default": fallback if facts["default"] in (None, "") else facts["default"],
        "choices": facts["type"].get("choices"),
        "presets": _PRESETS.get(str(parameter.name)),
        "multiple": parameter.multiple,
        "help": facts.get("help") or "",
    }
