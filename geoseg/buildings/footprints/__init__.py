"""Aligning and grading given footprints."""
