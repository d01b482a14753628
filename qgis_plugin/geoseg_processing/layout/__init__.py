"""The print layout of a result, with an atlas page for each zone."""
