"""Districts and other areas: their names, what lies in them, and their counts."""
