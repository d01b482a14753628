"""From building pixels to polygons."""
