"""The record of buildings, and how detected and given ones get into it."""
