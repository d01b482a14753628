"""Defaults and choices that the library and the command share. Importing this costs nothing."""

MODEL = "damage"
MIN_AREA_M2 = 10.0
ARCHITECTURES = ("unet", "deeplabv3plus", "pspnet", "enet", "rednet", "swift")
RECIPE = "modern"
ADAPT_RECIPE = "adapt"
TRANSFER_RECIPE = "transfer"
TASKS = ("a", "b", "c")
METHODS = ("cbst", "iast")
EXPORTS = ("geojson", "fgb", "kml", "csv")
DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "float32")
