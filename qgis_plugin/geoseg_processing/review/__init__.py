"""The review panel: a person grades a random sample of the buildings, with one key each."""
