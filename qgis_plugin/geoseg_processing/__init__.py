"""geoseg's Processing provider for QGIS. It imports only QGIS and the standard library."""


def classFactory(_interface: object) -> object:
    from .plugin import Plugin

    return Plugin()
