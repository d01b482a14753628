"""OpenVINO without its telemetry. The rest of geoseg imports it from here."""

import sys

# Importing OpenVINO imports its model converter, which reports the import to Intel. geoseg needs no
# converter, and OpenVINO carries on when that import fails. A program can still import it later.
_CONVERTER = "openvino.tools.ovc"
_blocked = _CONVERTER not in sys.modules
if _blocked:
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
try:
    import openvino as ov
    from openvino import opset13 as ops
finally:
    if _blocked:
        del sys.modules[_CONVERTER]

__all__ = ["ops", "ov"]
