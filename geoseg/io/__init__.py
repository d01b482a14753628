"""Reading imagery and writing class maps and vectors."""
