"""geoseg's Processing provider and review panel for QGIS. It imports only QGIS and the standard library."""

FLATPAK_ADVICE = (
    "A Flatpak QGIS needs your permission to start programs outside its sandbox, and a temporary folder that "
    "they can see. Give both with: flatpak override --user --talk-name=org.freedesktop.Flatpak "
    "--env=TMPDIR=$HOME/.var/app/org.qgis.qgis/cache/tmp org.qgis.qgis"
)


def classFactory(interface: object) -> object:
    from .plugin import Plugin

    return Plugin(interface)
