"""Reading, reprojecting and writing polygons."""
