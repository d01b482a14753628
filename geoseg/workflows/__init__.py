"""The public verbs. They only compose the other packages."""
