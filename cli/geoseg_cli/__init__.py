"""The `geoseg` command."""
