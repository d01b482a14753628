"""geoseg's Processing provider and review panel for QGIS. It imports only QGIS and the standard library."""


def classFactory(interface: object) -> object:
    from .plugin import Plugin

    return Plugin(interface)
