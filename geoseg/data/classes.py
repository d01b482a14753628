"""Moved."""

from geoseg.data.labels import label_scheme

__all__ = ["label_scheme"]
