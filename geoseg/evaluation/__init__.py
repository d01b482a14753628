"""Confusion counts and the accuracy figures derived from them."""
