"""Grids, imagery and class maps."""
