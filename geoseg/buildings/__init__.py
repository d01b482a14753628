"""Graded building polygons from class pixels."""
