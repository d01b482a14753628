"""Defaults and choices that the library and the command share. Importing this costs nothing."""

MODEL = "damage-baseline"
MIN_AREA_M2 = 10.0
ARCHITECTURES = ("unet", "deeplabv3plus", "pspnet", "enet", "rednet", "swift")
RECIPE = "modern"
DEVICES = ("auto", "cpu", "cuda", "mps")
