"""The networks. Importing any of these imports torch."""
